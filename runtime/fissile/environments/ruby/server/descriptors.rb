# frozen_string_literal: true

module Fissile
  # Protects the file descriptors that all calls share: the output, and enough free ones to go on.
  module Descriptors
    NEEDED = 4
    RESERVE = Array.new(16) { File.open(File::NULL) }

    # With a closed output, every later `puts` would raise.
    def self.keep_output_open
      [$stdout, $stderr].product(%i[close close_write]) { |stream, name| stream.define_singleton_method(name) { nil } }
    end

    # True from the first time that it is. The reserve is then given up, for the calls in hand and the request to exit.
    def self.ran_out?
      opened = []
      NEEDED.times { opened << RESERVE.first.dup }
      false
    rescue Errno::EMFILE
      warn 'the function has used up its file descriptors, so this worker is replaced'
      RESERVE.each(&:close)
      true
    rescue IOError # The reserve is closed.
      true
    ensure
      opened.each(&:close)
    end
  end
end
