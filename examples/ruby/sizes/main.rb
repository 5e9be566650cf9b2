require 'commas'

def handler(context)
  "#{Commas.format(context.request.params['bytes'].to_i)} bytes\n"
end
