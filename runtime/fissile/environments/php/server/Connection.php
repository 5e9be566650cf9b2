<?php

declare(strict_types=1);

namespace Fissile;

final class Request
{
    /**
     * @param array<string, list<string>> $headers
     * @param resource $body in memory while it is small, then in a temporary file
     * @param string $token the agent's name for the call, which its reply must repeat
     */
    public function __construct(
        public readonly string $method,
        public readonly string $target,
        public readonly array $headers,
        public readonly mixed $body,
        public readonly bool $keepAlive,
        public readonly string $token = '',
    ) {
    }
}

/** HTTP/1.1 on one blocking socket. Framing is ours alone, so no function can put it out of step. */
final class Connection
{
    private const MAX_HEAD_BYTES = 1 << 20;
    public const TOKEN = '[!#$%&\'*+.^_`|~0-9A-Za-z-]+';

    private const OURS = ['content-length', 'transfer-encoding', 'connection', 'fissile-agent'];

    private readonly int $process;

    /** @param resource $socket */
    public function __construct(private readonly mixed $socket)
    {
        $this->process = getmypid();
    }

    /** False in a process that was forked from the one that answers. */
    public function isOurs(): bool
    {
        return getmypid() === $this->process;
    }

    /** A child that the code left running holds the socket too, so closing it would not tell the caller. */
    public function close(): void
    {
        if (is_resource($this->socket)) {
            $this->isOurs() && @stream_socket_shutdown($this->socket, STREAM_SHUT_RDWR);
            fclose($this->socket);
        }
    }

    /** Waits for the next request in a way that lets a signal's handler run, which a read does not. */
    public function await(): void
    {
        do {
            [$ready, $none] = [[$this->socket], null];
        } while (@stream_select($ready, $none, $none, 1) === 0);
    }

    /** Null once the caller has hung up or broken the protocol. */
    public function next(): ?Request
    {
        try {
            return $this->read();
        } catch (\UnexpectedValueException) {
            @fwrite($this->socket, "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        } catch (\UnderflowException) {
        }
        return null;
    }

    /**
     * Throws if the parts are not as long as was said, and never sends the last of those.
     *
     * @param array<string, list<string>> $headers
     * @param iterable<string> $parts of `$length` bytes in all; sent in chunks if that is null
     * @return bool whether the caller took it all
     */
    public function send(Request $request, string $status, array $headers, iterable $parts, ?int $length, bool $close): bool
    {
        $head = "HTTP/1.1 $status\r\n" . ($request->token === '' ? '' : "Fissile-Agent: $request->token\r\n");
        foreach ($headers as $name => $values) {
            if (!in_array(strtolower((string) $name), self::OURS)) {
                $head .= implode(array_map(fn ($value) => "$name: $value\r\n", $values));
            }
        }
        $bodyless = in_array((int) $status, [204, 304]);
        if (!$bodyless) {
            $head .= $length === null ? "Transfer-Encoding: chunked\r\n" : "Content-Length: $length\r\n";
        }
        $unsent = $head . ($close || !$request->keepAlive ? "Connection: close\r\n\r\n" : "\r\n");
        if ($bodyless || $request->method === 'HEAD') {
            return $this->write($unsent);
        }
        $size = 0;
        foreach ($parts as $part) {
            if (($size += strlen($part)) > ($length ?? INF)) {
                break;
            }
            $unsent .= $length !== null || $part === '' ? $part : dechex(strlen($part)) . "\r\n$part\r\n";
            if ($size !== $length) {
                if (!$this->write($unsent)) {
                    return false;
                }
                $unsent = '';
            }
        }
        if ($length !== null && $size !== $length) {
            throw new \LengthException('the body is ' . ($size > $length ? 'longer' : 'shorter') . " than its size of $length");
        }
        return $this->write($unsent . ($length === null ? "0\r\n\r\n" : ''));
    }

    public function sendText(Request $request, string $status, string $type, string $body, bool $close = false): void
    {
        $this->send($request, $status, ['Content-Type' => [$type]], [$body], strlen($body), $close);
    }

    private function write(string $data): bool
    {
        return $this->isOurs() && @fwrite($this->socket, $data) !== false;
    }

    private function read(): Request
    {
        [, $method, $target, $minor] = self::parse('(' . self::TOKEN . ') (\S+) HTTP\/1\.([01])', $this->line());
        [$headers, $first, $size] = [[], [], 0];
        while (($line = $this->line()) !== '') {
            [, $name, $value] = self::parse('(' . self::TOKEN . '):[ \t]*([^\0\r]*)', $line);
            if (strcasecmp($name, 'Fissile-Agent')) {
                $headers[$name][] = rtrim($value);
            }
            $first[strtolower($name)] ??= strtolower(rtrim($value));
            if (($size += strlen($line)) > self::MAX_HEAD_BYTES) {
                throw new \UnexpectedValueException();
            }
        }
        if (($first['expect'] ?? '') === '100-continue') {
            @fwrite($this->socket, "HTTP/1.1 100 Continue\r\n\r\n");
        }
        $body = fopen('php://temp', 'w+b');
        if (($first['transfer-encoding'] ?? '') === 'chunked') {
            while ($size = hexdec(self::parse('([0-9A-Fa-f]{1,15})(;.*)?', $this->line())[1])) {
                $this->copy($body, $size);
                $this->line();
            }
            while ($this->line() !== '') {
                // Trailers.
            }
        } else {
            $this->copy($body, (int) self::parse('\d{1,18}', $first['content-length'] ?? '0')[0]);
        }
        rewind($body);
        $keepAlive = $minor === '1' && ($first['connection'] ?? '') !== 'close';
        return new Request($method, $target, $headers, $body, $keepAlive, self::parse('\w*', $first['fissile-agent'] ?? '')[0]);
    }

    private function line(): string
    {
        $line = @stream_get_line($this->socket, self::MAX_HEAD_BYTES, "\n");
        return $line === false ? throw new \UnderflowException() : rtrim($line, "\r");
    }

    /** @param resource $body */
    private function copy($body, int $size): void
    {
        while ($size > 0) {
            $part = @fread($this->socket, min($size, 65536));
            if ($part === false || $part === '') {
                throw new \UnderflowException();
            }
            if (fwrite($body, $part) !== strlen($part)) { // A full disk.
                throw new \UnderflowException();
            }
            $size -= strlen($part);
        }
    }

    /** @return list<string> */
    private static function parse(string $pattern, string $text): array
    {
        return preg_match("/^$pattern$/D", $text, $match) ? $match : throw new \UnexpectedValueException();
    }
}
