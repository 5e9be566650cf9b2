# frozen_string_literal: true

require 'rack'

# What a handler is given. The names are those of Fission's Ruby environment.
module Fission
  # A Rack request that also knows the route's variables.
  class Request < Rack::Request
    def headers
      with_prefix('HTTP_').transform_keys { |key| key.split('_').map(&:capitalize).join('-') }
    end

    def path_parameters
      with_prefix('HTTP_X_FISSION_PARAMS_').transform_keys(&:downcase)
    end

    def params
      @params_with_path ||= super.merge(path_parameters)
    end

    private

    def with_prefix(prefix)
      env.filter_map { |key, value| [key.delete_prefix(prefix), value] if key.start_with?(prefix) }.sort.to_h
    end
  end

  # The one argument of a handler.
  class Context
    attr_reader :env

    def initialize(env)
      @env = env
    end

    def request
      @request ||= Request.new(env)
    end

    def logger
      env['rack.logger']
    end
  end
end
