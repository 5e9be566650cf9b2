# frozen_string_literal: true

require 'rbconfig'
require_relative 'code'
require_relative 'gems'

module Fissile
  # The program that takes this server's place.
  class Command
    def initialize(spec)
      @argv = spec.fetch('argv')
      ENV.update(spec['variables'] || {})
      Code.enter(spec['filepath'])
      Code.default_to_production
      Gems.export(Dir.pwd)
    end

    def run(sockets)
      sockets.each { |path| File.unlink(path) }
      trap('PIPE', 'SYSTEM_DEFAULT')
      exec([@argv.first, @argv.first], *@argv.drop(1), close_others: true)
    rescue SystemCallError => e
      warn e.message
      exit!(127)
    end
  end
end
