# frozen_string_literal: true

require_relative 'children'
require_relative 'descriptors'
require_relative 'errors'

module Fissile
  # One call. It enforces the reply's HTTP framing, as the next call uses the same connection, and Puma does not.
  class Call
    AGENT = 'Fissile-Agent'
    # The tokens of the calls whose code has not ended.
    RUNNING = {}

    def initialize(env)
      @env = env
      @token = env.delete('HTTP_FISSILE_AGENT')
    end

    def answer(application)
      Descriptors.ran_out? # If an earlier call's stream or thread took the last ones, this call gets the reserve.
      RUNNING[@token] = true if @token
      echo_on_hijack if @token && @env['rack.hijack']
      status, headers, body = reply_of(application)
      after_reply = @env['rack.after_reply']
      more = after_reply.any?
      after_reply << method(:ended) if more || !body.is_a?(Array)
      ended if after_reply.empty? || @hijacked
      return [status, headers, body] if status == -1 || !@token

      [status, headers.merge(AGENT => [@token, *('retire' if Descriptors.ran_out?), *('more' if more)].join(' ')), body]
    end

    private

    def ended
      RUNNING.delete(@token)
    end

    def reply_of(application)
      reply = Children.confine { application.call(@env) }
      @hijacked ? [-1, {}, []] : checked(reply)
    rescue Exception => e # `exit` in one call must not end the others.
      warn Errors.traceback(e)
      [500, { 'Content-Type' => 'text/plain' }, ["Internal Server Error\n"]]
    end

    def checked(reply)
      status, headers, body = reply.respond_to?(:to_ary) ? reply.to_ary : nil
      raise TypeError, "the reply must be [status, headers, body], not this #{reply.class}" unless headers.respond_to?(:each)

      status = Integer(status)
      headers = plain(headers)
      return [status, headers, body] if headers.key?('rack.hijack') || status == -1
      raise ArgumentError, "#{status} cannot be the status of a reply" unless (200..999).cover?(status)

      length = headers.find { |name, _| name.casecmp?('content-length') }&.last
      bodyless = @env['REQUEST_METHOD'] == 'HEAD' || [204, 304].include?(status)
      [status, headers, Body.of(body, length && Integer(length, 10), bodyless)]
    end

    def plain(headers)
      pairs = headers.to_enum.map do |name, value|
        [name.to_s, name == 'rack.hijack' ? value : Array(value).join("\n")]
      end
      pairs.reject { |name, _| name.casecmp?(AGENT) }.to_h
    end

    # Code that takes the socket writes its own head.
    def echo_on_hijack
      hijack = @env['rack.hijack']
      @env['rack.hijack'] = lambda do
        @hijacked = true
        line = "#{AGENT}: #{@token}\r\n"
        hijack.call.tap do |socket|
          socket.define_singleton_method(:write) do |*texts|
            before, newline, after = texts.join.b.partition("\n")
            return super(before) if newline.empty?

            singleton_class.remove_method(:write)
            write(before, newline, line, after) - line.bytesize
          end
        end
      end
    end
  end

  # A body that is made while it is sent. Its code has ended before its last byte goes out.
  class Body
    # Raises at once for what can be known at once.
    def self.of(body, length, bodyless)
      if body.is_a?(Hash) || !body.respond_to?(:each)
        return body if body.respond_to?(:call) && Puma::Const::VERSION.to_i >= 6

        raise TypeError, "a #{body.class} cannot be a body: give a String, or something whose `each` yields Strings"
      end
      stream = new(body, length)
      return stream.tap(&:close) if bodyless && !body.instance_of?(Array)
      return stream unless body.instance_of?(Array)

      stream.parts { nil } unless bodyless
      body
    end

    def initialize(body, length)
      @body = body
      @length = length
    end

    def each(&write)
      Children.confine do
        parts do |part|
          write.call(part) if Process.pid == Children::SERVER
        rescue StandardError
          @caller_left = true
          raise
        end
      end
    rescue Exception => e
      warn Errors.traceback(e) unless @caller_left
      raise IOError, 'the body is incomplete' # For any other, Puma would write a 500 into the body.
    end

    def parts
      size = 0
      last = nil
      @body.each do |part|
        raise TypeError, "a body must yield Strings, not #{part.class}" unless part.is_a?(String)
        raise RangeError, "the body is longer than its Content-Length of #{@length}" if @length&.<(size += part.bytesize)

        size == @length ? last ||= part.dup : yield(part)
      end
      raise RangeError, "the body is shorter than its Content-Length of #{@length}" if @length&.>(size)

      close
      yield last if last
    end

    def close
      body = @body
      @body = []
      body.close if body.respond_to?(:close)
    end
  end
end
