# frozen_string_literal: true

# The Ruby environment's server: Puma in front of one function.

# Before the slow part, as a container's first process drops a signal that it has no handler for.
stop = proc { |number| defined?(Fissile::Server) ? Fissile::Shutdown.stop(number) : exit!(0) }
traps = %w[TERM INT].to_h { |signal| [signal, stop] }.each_key { |signal| trap(signal, stop) }

require 'json'
require 'puma'
require 'puma/server'
require 'puma/events'
require 'socket'
require_relative 'call'
require_relative 'command'
require_relative 'function'
require_relative 'shutdown'

module Fissile
  # A header with an underscore could spoof its name with hyphens, which the router vouches for. Puma's parser
  # spells the underscore as a comma, and only later are the two alike.
  module WithoutUnderscores
    def execute(env, data, start)
      super.tap { env.delete_if { |key, _| key.start_with?('HTTP_') && key.include?(',') } }
    end

    Puma::HttpParser.prepend(self)
  end

  # The environment protocol, as three Rack applications.
  class Server
    # The agent keeps its connections for good, and owns every deadline and limit.
    FOR_GOOD = 10 * 365 * 86_400
    OPTIONS = {
      min_threads: 1, max_threads: 1024, environment: 'production', max_keep_alive: 2**62,
      persistent_timeout: FOR_GOOD, first_data_timeout: FOR_GOOD, between_bytes_timeout: FOR_GOOD,
      supported_http_methods: :any
    }.freeze

    FEATURES = %w[variables echo running background exec proc].freeze
    # The constant JSON is gone for a moment while a function's own version of it loads.
    GENERATOR = JSON::State

    NOT_LOADED = ->(_env) { [500, {}, ["no function is loaded\n"]] }

    def run(traps)
      $stdout.sync = $stderr.sync = true
      Encoding.default_external = Encoding::UTF_8
      Descriptors.keep_output_open
      Children.watch(@addresses = [], @traps = traps)
      Shutdown.watch
      if (folder = ENV.fetch('FISSILE_SOCKET_DIR', nil))
        serve(:call) { |puma| listen_at(puma, File.join(folder, 'call.sock')) }
        serve(:control) { |puma| listen_at(puma, File.join(folder, 'control.sock')) }
      else
        @addresses << (port = Integer(ENV.fetch('PORT', 8888)))
        serve(:like_fission) { |puma| puma.add_tcp_listener('0.0.0.0', port) }
      end
      sleep
    end

    private

    def serve(application)
      events = Puma::Events.respond_to?(:stdio) ? Puma::Events.stdio : nil # Puma 5 logs through its events.
      declared = ENV.fetch('RACK_ENV', nil) # Puma 5 would set it to development.
      puma = Puma::Server.new(method(application), events, OPTIONS.dup)
      ENV['RACK_ENV'] = declared
      yield puma
      puma.run
    end

    # The agent may be another user; the folder decides who gets this far.
    def listen_at(puma, path)
      File.unlink(path) if File.exist?(path)
      @addresses << path
      puma.add_unix_listener(path, 0, nil, 4096)
    end

    def call(env)
      Call.new(env).answer(@function || NOT_LOADED)
    end

    def control(env)
      case order_in(env)
      when 'GET /info' then answer(200, protocol: 1, features: FEATURES)
      when 'GET /running' then answer(200, calls: Call::RUNNING.keys, background: Shutdown.background)
      when 'POST /proc' then pass_proc
      when 'POST /exec' then replace_with(env)
      when 'POST /v2/specialize' then specialize(env['rack.input'].read)
      when 'POST /exit' then answer(200).tap { env['rack.after_reply'] << method(:end_everything) }
      else answer(404)
      end
    end

    def like_fission(env)
      case order_in(env)
      when 'GET /healthz' then answer(200)
      when 'POST /specialize' then specialize('{}')
      when 'POST /v2/specialize' then specialize(env['rack.input'].read)
      else call(env)
      end
    end

    def order_in(env)
      "#{env['REQUEST_METHOD']} #{env['PATH_INFO']}"
    end

    def specialize(text)
      raise LoadError, 'this worker already holds a function' if @function

      spec = JSON.parse(text)
      ENV.update(spec['variables'] || {})
      code = Errors.code = Code.enter(spec['filepath'] || '/userfunc/user', spec['filename'].to_s)
      entry_point = spec['envVersion'] == 1 ? '' : spec['functionName'].to_s
      @function = Shutdown.loading(code, @traps) { Children.confine { Function.new(code, entry_point, spec['style'].to_s) } }
      answer(200)
    rescue Exception => e # Syntax errors and `exit` are not StandardErrors.
      warn Errors.traceback(e)
      answer(500, Errors.describe(e))
    end

    def replace_with(env)
      command = Command.new(JSON.parse(env['rack.input'].read))
      env['rack.after_reply'] << -> { command.run(@addresses) }
      answer(200)
    rescue StandardError, LoadError => e
      answer(500, Errors.describe(e))
    end

    # Lets a pod's agent measure this container's processes.
    def pass_proc
      UNIXSocket.open(File.join(File.dirname(@addresses.last), 'proc.sock')) do |agent|
        File.open('/proc') { |folder| agent.send_io(folder) }
      end
      answer(200)
    rescue SystemCallError
      answer(200)
    end

    def end_everything
      Process.kill('KILL', -Process.pid)
    ensure
      exit!(0) # The first process of a container outlives its own signal.
    end

    def answer(status, body = {})
      text = GENERATOR.new.generate(body)
      [status, { 'Content-Type' => 'application/json', 'Content-Length' => text.bytesize.to_s }, [text]]
    end
  end
end

Fissile::Server.new.run(traps)
