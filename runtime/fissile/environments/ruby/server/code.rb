# frozen_string_literal: true

module Fissile
  # Where the function's code is, and the surroundings that it runs in.
  module Code
    class << self
      # Changes to the code's folder. Returns the code's path, which for a lone file ends in the user's name for it.
      def enter(path, filename = '')
        raise LoadError, "there is no code at #{path}" unless File.exist?(path)

        path = File.realpath(path)
        Dir.chdir(ENV['PWD'] = File.directory?(path) ? path : File.dirname(path))
        File.directory?(path) || filename.empty? ? path : named(path, File.basename(filename))
      end

      # In development, Sinatra and Rails show source and variables to any caller, and refuse unknown hosts.
      def default_to_production
        ENV['RACK_ENV'] ||= ENV['APP_ENV'] || ENV['RAILS_ENV'] || 'production'
        %w[RAILS_LOG_TO_STDOUT RAILS_SERVE_STATIC_FILES].each { |name| ENV[name] ||= '1' }
      end

      private

      def named(path, name)
        File.open(name, 'wbx', 0o755) { |copy| IO.copy_stream(path, copy) }
        File.expand_path("./#{name}")
      rescue SystemCallError
        path
      end
    end
  end
end
