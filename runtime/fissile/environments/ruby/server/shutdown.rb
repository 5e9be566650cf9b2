# frozen_string_literal: true

module Fissile
  # The threads that calls leave running, and the orderly stop that cuts them.
  module Shutdown
    # A thread joins the group of the one that starts it.
    LOADING = ThreadGroup.new

    class << self
      attr_reader :trapped

      # Runs the load. What that starts is no call's work, and the signal handlers that it sets run before ours.
      def loading(code, traps)
        @code = code
        LOADING.add(Thread.current)
        yield
      ensure
        ThreadGroup::Default.add(Thread.current)
        @trapped = traps.to_h { |signal, ours| [signal, trap(signal, ours)] }
                        .select { |signal, theirs| theirs.respond_to?(:call) && !theirs.equal?(traps[signal]) }
      end

      # Only threads that run the function's own code count, so that a library's idle pool keeps no worker.
      def background
        return [] unless @code

        own = %r{#{Regexp.escape(@code)}(?!/vendor/)(?:/([^:]+))?:(\d+)}
        Thread.list.filter_map do |thread|
          next if thread.group == LOADING || thread.name&.start_with?('puma ')

          file, line = [thread.inspect, *thread.backtrace&.reverse].join("\n").match(own)&.captures
          "the thread from #{file || File.basename(@code)}:#{line}" if line
        end
      end

      # Hooks run in reverse, so this one is the last. Ruby would go on to wait for each thread's `ensure`.
      def watch
        at_exit do
          next unless Process.pid == Children::SERVER && @stopping

          background.each { |name| warn "the worker is stopping, so background work is cut short: #{name}" }
          ObjectSpace.each_object(File) { |file| file.flush rescue nil }
        ensure
          exit!(0) if Process.pid == Children::SERVER && @stopping
        end
      end

      def stop(number)
        return if @stopping

        @stopping = true
        @trapped&.[](Signal.signame(number))&.call(number)
        exit
      end
    end
  end
end
