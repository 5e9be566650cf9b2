# frozen_string_literal: true

require 'logger'
require_relative 'code'
require_relative 'gems'

module Fissile
  # A function's code, loaded, as a Rack application.
  class Function
    RACKUP = 'config.ru'
    # Rack would believe these over the headers that the router vouches for.
    UNVOUCHED = %w[HTTP_FORWARDED HTTP_X_FORWARDED_PORT HTTP_X_FORWARDED_SCHEME HTTP_X_FORWARDED_SSL].freeze

    def initialize(code, entry_point, style)
      @is_app = style == 'app'
      raise LoadError, "the style #{style} is for Python and Node.js; in Ruby, deploy a handler or an app" unless @is_app || style.empty?

      @is_app ? Code.default_to_production : ENV['RACK_ENV'] ||= 'development'
      Gems.add(code) if File.directory?(code)
      require_relative 'context' # Only now, so that the function's own Rack is the one that loads.
      Gems.hide_from_bundler if File.file?(File.join(code, 'Gemfile'))
      @logger = Logger.new($stdout, level: Logger::DEBUG)
      is_rackup = File.file?(code) ? code.end_with?('.ru') : File.file?(File.join(code, RACKUP))
      entry_point = RACKUP if entry_point.empty? && is_rackup
      @application = entry_point.end_with?('.ru') ? rackup(code, entry_point) : handler(code, entry_point)
    end

    def call(env)
      env['rack.logger'] = @logger
      forward(env) if @is_app
      @application.call(env)
    end

    private

    def forward(env)
      UNVOUCHED.each { |name| env.delete(name) }
      env['SCRIPT_NAME'] = +env.fetch('HTTP_X_FORWARDED_PREFIX', '')
      env['REQUEST_URI'] = env['SCRIPT_NAME'] + env['REQUEST_URI']
      env['REMOTE_ADDR'] = env['HTTP_X_FORWARDED_FOR']&.[](/[^,\s]+/) || env['REMOTE_ADDR']
      env['rack.url_scheme'] = env['HTTP_X_FORWARDED_PROTO'] == 'https' ? 'https' : 'http'
      env['HTTPS'] = 'on' if env['rack.url_scheme'] == 'https'
    end

    def rackup(code, entry_point)
      file = File.directory?(code) ? File.join(code, entry_point) : code
      text = decoded(file)
      application, = text ? Rack::Builder.new_from_string(text, file) : Rack::Builder.parse_file(file)
      callable(application, entry_point)
    end

    def handler(code, entry_point)
      is_file = entry_point.end_with?('.rb')
      load_sources(code, (entry_point if is_file))
      name = entry_point.empty? || is_file ? 'handler' : entry_point
      return callable(Object.const_get(name), name) if name.match?(/\A[A-Z][\w:]*\z/) && Object.const_defined?(name)

      main = TOPLEVEL_BINDING.receiver
      unless main.respond_to?(name, true)
        application = sinatra_application if name == 'handler'
        return application || raise(LoadError, "the code defines no method #{name}; define it, or set the entry point")
      end

      method = main.method(name)
      ->(env) { to_triple(method.arity.zero? ? method.call : method.call(Fission::Context.new(env))) }
    end

    def callable(application, name)
      application.respond_to?(:call) ? application : raise(LoadError, "#{name} is not a Rack application: it has no `call`")
    end

    # The classic application if it has routes, or else the only modular one that has.
    def sinatra_application
      return unless defined?(::Sinatra::Base)

      found = ObjectSpace.each_object(::Sinatra::Base.singleton_class).select do |app|
        app.name && app.routes&.values&.flatten(1)&.any? { |pattern, *| !pattern.to_s.include?('__sinatra__') }
      end
      return ::Sinatra::Application if found.include?(::Sinatra::Application)
      return found.first if found.size < 2

      raise LoadError, "the code has several apps (#{found.map(&:name).sort.join(', ')}); set the entry point to one, or add a config.ru"
    end

    def load_sources(code, only)
      return load_file(code) if File.file?(code)

      sources = only ? [only] : Dir.glob('**/*.rb', base: code).sort.grep_v(%r{\Avendor/})
      sources.each { |source| require File.join(code, source).tap { |file| check_text(file) } }
    end

    def load_file(file)
      text = decoded(file)
      text ? RubyVM::InstructionSequence.compile(text, file, file).eval : load(file)
    end

    # The text of a file in UTF-16, which Ruby cannot load. Nil for one that it can.
    def decoded(file)
      text = File.read(file, mode: 'rb:BOM|UTF-8')
      text.encoding == Encoding::UTF_8 ? check_text(file) : text.encode(Encoding::UTF_8)
    end

    # Ruby takes a zero byte for the end of the file, and a lone carriage return for a space.
    def check_text(file)
      start = File.binread(file, 4096).to_s
      raise LoadError, "#{File.basename(file)} is not UTF-8 text; save it as UTF-8" if start[0, 4].include?("\0")
      return unless start.count("\r") > 1 && !start.include?("\n")

      raise LoadError, "the lines of #{File.basename(file)} end with CR alone; save it with LF or CRLF"
    end

    def to_triple(result)
      return result.finish if result.is_a?(Rack::Response)
      return [200, {}, to_body(result)] unless result.is_a?(Array)

      status, headers, body = result
      raise TypeError, 'an Array result must be [status, headers, body]' unless headers.respond_to?(:each_pair)

      [Integer(status), headers, body.respond_to?(:each) || body.respond_to?(:call) ? body : to_body(body)]
    end

    def to_body(result)
      is_file = result.respond_to?(:each_line) && result.respond_to?(:eof?)
      is_file || result.is_a?(Enumerator) ? result : [result.to_s]
    end
  end
end
