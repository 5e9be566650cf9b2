# frozen_string_literal: true

module Fissile
  # Formats exceptions without the frames of this server, Puma and RubyGems.
  module Errors
    OURS = %r{\A#{Regexp.escape(__dir__)}/|/puma/|\A<internal:|/rubygems/}

    class << self
      # The code's path. Its files are named as they are in the user's project.
      attr_writer :code
    end

    def self.traceback(error)
      shorten(full_traceback(error))
    end

    def self.describe(error)
      report = { type: error.class.name, message: shorten(text(error.message)), traceback: traceback(error) }
      return report unless @code

      # A syntax error has its place in its message.
      places = full_traceback(error).scan(%r{#{Regexp.escape(@code)}(?:/([^:\n]+))?:(\d+)})
      file, line = places.find { |name, _| !name&.start_with?('vendor/') }
      line ? report.merge(file: file || File.basename(@code), line: Integer(line)) : report
    end

    def self.full_traceback(error)
      frames = (error.backtrace || []).grep_v(OURS)
      ["#{error.class}: #{text(error.message)}", *frames].join("\n  from ")
    end

    def self.shorten(message)
      @code ? message.gsub("#{@code}/", '').gsub("#{@code}:") { "#{File.basename(@code)}:" } : message
    end

    def self.text(message)
      message.dup.force_encoding(Encoding::UTF_8).scrub
    end
  end
end
