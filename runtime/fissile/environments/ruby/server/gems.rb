# frozen_string_literal: true

module Fissile
  # The function's gems. They share a process with this server's, of which only Puma's must stay as they are.
  module Gems
    SERVERS = %r{/(puma|nio4r)-\d[^/]*(/lib)?\z}
    # Ruby's own copies of these are loaded before any function's, and would outrank the locked versions.
    REPLACEABLE = { 'json' => :JSON, 'logger' => :Logger, 'timeout' => :Timeout, 'uri' => :URI }.freeze

    class << self
      def add(code)
        # Our builder lists the gems' folders. Fission's leaves them to be found.
        list = File.join(code, 'vendor/bundle/load_path')
        folders = File.readlines(list, chomp: true) if File.file?(list)
        folders ||= Dir.glob('vendor/bundle/ruby/*/{gems/*/lib,extensions/*/*/*}', base: code)
        servers = $LOAD_PATH.grep(SERVERS)
        $LOAD_PATH.unshift(*servers, *folders.grep_v(SERVERS).map { |folder| File.join(code, folder) })
        REPLACEABLE.each { |name, constant| replace(name, constant) if folders.any?(%r{/gems/#{name}-\d}) }
        configure_bundler(code)
      end

      # Bundler refuses a Gemfile that locks another version of a gem in use, and unloads the gems that it lacks.
      def hide_from_bundler
        Gem.loaded_specs.clear
      end

      # Lets a command find the gems and their executables, with `bundle exec` or without.
      def export(code)
        configure_bundler(code)
        home = File.join(code, 'vendor/bundle', RUBY_ENGINE, RbConfig::CONFIG['ruby_version'])
        ENV['GEM_PATH'] = [home, *Gem.path].join(':')
        ENV['PATH'] = ["#{code}/bin", "#{home}/bin", ENV.fetch('PATH', '/usr/bin:/bin'), RbConfig::CONFIG['bindir']].join(':')
      end

      private

      # As the build script has it.
      def configure_bundler(code)
        return unless File.file?(gemfile = File.join(code, 'Gemfile'))

        ENV['BUNDLE_GEMFILE'] ||= gemfile
        ENV['BUNDLE_PATH'] ||= File.join(code, 'vendor/bundle') if File.directory?(File.join(code, 'vendor/bundle'))
        ENV['BUNDLE_WITHOUT'] ||= left_out(code)
        ENV['BUNDLE_VERSION'] ||= 'system'
        ENV['BUNDLE_SILENCE_ROOT_WARNING'] ||= '1'
      end

      def left_out(code)
        File.read(File.join(code, 'vendor/bundle/without'))
      rescue Errno::ENOENT
        'development:test'
      end

      def replace(name, constant)
        return unless Object.const_defined?(constant)

        Object.send(:remove_const, constant)
        $LOADED_FEATURES.reject! { |file| file.match?(%r{/#{name}(\.rb\z|/)}) && !file.start_with?(__dir__) }
        require name
      end
    end
  end
end
