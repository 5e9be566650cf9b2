VARIABLE = ENV.fetch('PROBE_VARIABLE', '')

def handler(context)
  request = context.request
  value = request.headers['X-Value']
  case request.headers['X-Probe']
  when 'request' then "#{request.request_method} #{request.fullpath} #{value}"
  when 'echo' then request.body.read
  when 'variable' then VARIABLE
  when 'log' then context.logger.info(value)
  when 'fail' then raise value
  when 'shell' then system('sh', value)
  end
end
