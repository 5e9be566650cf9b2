# frozen_string_literal: true

require 'logger'
require_relative 'errors'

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
    rescue Exception => e # `exit` in one call must not end the others.
      warn Errors.traceback(e)
      [500, { 'Content-Type' => 'text/plain' }, ["Internal Server Error\n"]]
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
      application, = Rack::Builder.parse_file(File.directory?(code) ? File.join(code, entry_point) : code)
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
      return load(code) unless File.directory?(code)

      sources = Dir.glob('**/*.rb', base: code).sort.grep_v(%r{\Avendor/})
      sources.each { |source| require File.join(code, source) }
    end

    def to_triple(result)
      return result.finish if result.is_a?(Rack::Response)
      return [200, {}, result.is_a?(Enumerator) ? result : [result.to_s]] unless result.is_a?(Array)

      status, headers, body = result
      raise TypeError, 'an Array result must be [status, headers, body]' unless headers.respond_to?(:each_pair)

      [Integer(status), headers, body.respond_to?(:each) || body.respond_to?(:call) ? body : [body.to_s]]
    end
  end
end
