# frozen_string_literal: true

require 'socket'

module Fissile
  # A process that the function forks is as plain Ruby would make it: it has none of this server's sockets and signal
  # handlers, and it ends where the handler does.
  module Children
    SERVER = Process.pid

    class << self
      # `addresses` are those that the server listens at, and `traps` its handlers by signal.
      def watch(addresses, traps)
        @addresses = addresses
        @traps = traps
        Process.singleton_class.prepend(self)
      end

      def detach
        @traps.each do |signal, ours|
          current = trap(signal, Shutdown.trapped&.[](signal) || 'DEFAULT')
          trap(signal, current) unless current.equal?(ours)
        end
        ObjectSpace.each_object(BasicSocket).select { |socket| servers?(socket) }.each(&:close)
        @exit_hooks = hooks = []
        Kernel.prepend(Module.new { private define_method(:at_exit) { |&hook| hooks.push(hook) && super(&hook) } })
      end

      # Runs the function's code. Only the server comes back from this.
      def confine
        result = yield
        Process.pid == SERVER ? result : finish(nil)
      rescue Exception => e
        Process.pid == SERVER ? raise : finish(e)
      end

      private

      def servers?(socket)
        address = socket.local_address
        @addresses.include?(address.unix? ? address.unix_path : address.ip? && address.ip_port)
      rescue IOError, SystemCallError, SocketError
        false
      end

      # Puma would catch any `exit`, so this does what Ruby does at the end of a program.
      def finish(error)
        status = error.is_a?(SystemExit) ? error.status : (error ? 1 : 0)
        warn Errors.traceback(error) if error && !error.is_a?(SystemExit) && !error.is_a?(SignalException)
        @exit_hooks.pop.call while @exit_hooks&.any?
      ensure
        ObjectSpace.each_object(File) { |file| file.flush rescue nil }
        if error.is_a?(SignalException)
          trap(error.signo, 'SYSTEM_DEFAULT')
          Process.kill(error.signo, Process.pid)
        end
        exit!(status)
      end
    end

    def _fork
      super.tap { |child| Children.detach if child.zero? }
    end
  end
end
