KEPT = []

def stream(length, *parts) = [200, { 'Content-Length' => length }, parts.each]

def outcome_of(child)
  status = Process.wait2(child).last
  "child: #{status.exitstatus || Signal.signame(status.termsig)}"
end

def handler(context)
  params = context.request.params
  case params['do']
  when 'ok'
    puts "logged #{params['word']}"
    File.open(__FILE__) { "ok#{context.env['HTTP_FISSILE_AGENT']}" }
  when 'exact' then stream(4, 'ab', 'cd')
  when 'long' then stream(2, 'ab', "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong")
  when 'longer' then stream(3, 'ab', 'cd')
  when 'short' then stream(5, 'ab', 'cd')
  when 'raise' then [200, { 'Content-Length' => 9 }, Enumerator.new { |out| out << 'ab' and raise 'after the head' }]
  when 'end' then [200, { 'Content-Length' => 2 }, %w[ab cd]]
  when 'close' then [$stdout, $stderr].each(&:close) && 'closed'
  when 'leak'
    Process.setrlimit(:NOFILE, 128)
    loop { KEPT << File.open(__FILE__) }
  when 'fork' then (child = fork) ? outcome_of(child) : exit(3)
  when 'fork-return' then (child = fork) ? outcome_of(child) : 'from the child'
  when 'fork-raise' then (child = fork) ? outcome_of(child) : raise('from the child')
  when 'fork-hook' then (child = fork) ? outcome_of(child) : at_exit { exit!(4) }
  when 'fork-stream' then Enumerator.new { |out| out << ((child = fork) ? outcome_of(child) : 'from the child') }
  when 'fork-term' then outcome_of(fork { Process.kill('TERM', Process.pid) && sleep })
  when 'hijack'
    context.env['rack.hijack'].call.tap { |io| io << "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nraw" }.close
  when 'block'
    Enumerator.new do |out|
      out << 'ab'
      sleep 0.01 until File.exist?(params['until'])
      out << 'cd'
    end
  end
end
