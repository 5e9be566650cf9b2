# frozen_string_literal: true

module Fissile
  # Formats exceptions without the frames of this server, Puma and RubyGems.
  module Errors
    OURS = %r{\A#{Regexp.escape(__dir__)}/|/puma/|\A<internal:|/rubygems/}

    def self.traceback(error)
      frames = (error.backtrace || []).grep_v(OURS)
      ["#{error.class}: #{text(error.message)}", *frames].join("\n  from ")
    end

    def self.describe(error, code)
      report = { type: error.class.name, message: text(error.message), traceback: traceback(error) }
      return report unless code

      # A syntax error has its place in its message.
      places = report[:traceback].scan(%r{#{Regexp.escape(code)}(?:/([^:\n]+))?:(\d+)})
      file, line = places.find { |name, _| !name&.start_with?('vendor/') }
      line ? report.merge(file: file || File.basename(code), line: Integer(line)) : report
    end

    def self.text(message)
      message.dup.force_encoding(Encoding::UTF_8).scrub
    end
  end
end
