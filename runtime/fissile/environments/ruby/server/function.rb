# frozen_string_literal: true

require 'logger'

module Fissile
  # A function's code, loaded, as a Rack application.
  class Function
    LOGGER = Logger.new($stdout, level: Logger::DEBUG)
    RACKUP = 'config.ru'

    def initialize(code, entry_point)
      raise LoadError, "there is no code at #{code}" unless File.exist?(code)

      add_gems(code) if File.directory?(code)
      require_relative 'context' # Only now, so that the function's own Rack is the one that loads.
      entry_point = RACKUP if entry_point.empty? && File.file?(File.join(code, RACKUP))
      @application = entry_point.end_with?('.ru') ? rackup(code, entry_point) : handler(code, entry_point)
    end

    def call(env)
      env['rack.logger'] = LOGGER
      @application.call(env)
    end

    private

    # Our builder lists the gems' folders. Fission's leaves them to be found.
    def add_gems(code)
      list = File.join(code, 'vendor/bundle/load_path')
      folders = File.readlines(list, chomp: true) if File.file?(list)
      folders ||= Dir.glob('vendor/bundle/ruby/*/{gems/*/lib,extensions/*/*/*}', base: code)
      $LOAD_PATH.unshift(*folders.map { |folder| File.join(code, folder) })
    end

    def rackup(code, entry_point)
      file = File.directory?(code) ? File.join(code, entry_point) : code
      text = decoded(file)
      application, = text ? Rack::Builder.new_from_string(text, file) : Rack::Builder.parse_file(file)
      application
    end

    def handler(code, entry_point)
      load_sources(code)
      name = entry_point.empty? ? 'handler' : entry_point
      return Object.const_get(name) if name.match?(/\A[A-Z][\w:]*\z/) && Object.const_defined?(name)

      main = TOPLEVEL_BINDING.receiver
      unless main.respond_to?(name, true)
        raise LoadError, "the code defines no method #{name}; define it, or set the entry point"
      end

      method = main.method(name)
      ->(env) { to_triple(method.arity.zero? ? method.call : method.call(Fission::Context.new(env))) }
    end

    def load_sources(code)
      return load_file(code) if File.file?(code)

      sources = Dir.glob('**/*.rb', base: code).sort.grep_v(%r{\Avendor/})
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
