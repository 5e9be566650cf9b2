<?php

declare(strict_types=1);

namespace Fissile;

final class Request
{
    /**
     * @param array<string, list<string>> $headers
     * @param resource $body in memory while it is small, then in a temporary file
     */
    public function __construct(
        public readonly string $method,
        public readonly string $target,
        public readonly array $headers,
        public readonly mixed $body,
        public readonly bool $keepAlive,
    ) {
    }
}

/** HTTP/1.1 on one blocking socket. Framing is ours alone, so no function can put it out of step. */
final class Connection
{
    private const MAX_HEAD_BYTES = 1 << 20;
    private const TOKEN = '[!#$%&\'*+.^_`|~0-9A-Za-z-]+';

    /** @param resource $socket */
    public function __construct(private readonly mixed $socket)
    {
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
     * @param array<string, list<string>> $headers
     * @param iterable<string> $parts of `$length` bytes in all; sent in chunks if that is null
     */
    public function send(Request $request, string $status, array $headers, iterable $parts, ?int $length, bool $close): void
    {
        $head = "HTTP/1.1 $status\r\n";
        foreach ($headers as $name => $values) {
            if (!in_array(strtolower((string) $name), ['content-length', 'transfer-encoding', 'connection'])) {
                $head .= implode(array_map(fn ($value) => "$name: $value\r\n", $values));
            }
        }
        $bodyless = in_array((int) $status, [204, 304]);
        if (!$bodyless) {
            $head .= $length === null ? "Transfer-Encoding: chunked\r\n" : "Content-Length: $length\r\n";
        }
        $unsent = $head . ($close || !$request->keepAlive ? "Connection: close\r\n\r\n" : "\r\n");
        if (!$bodyless && $request->method !== 'HEAD') {
            foreach ($parts as $part) {
                $unsent .= $length !== null || $part === '' ? $part : dechex(strlen($part)) . "\r\n$part\r\n";
                if (@fwrite($this->socket, $unsent) === false) {
                    return;
                }
                $unsent = '';
            }
            $unsent .= $length === null ? "0\r\n\r\n" : '';
        }
        @fwrite($this->socket, $unsent);
    }

    public function sendText(Request $request, string $status, string $type, string $body, bool $close = false): void
    {
        $this->send($request, $status, ['Content-Type' => [$type]], [$body], strlen($body), $close);
    }

    private function read(): Request
    {
        [, $method, $target, $minor] = self::parse('(' . self::TOKEN . ') (\S+) HTTP\/1\.([01])', $this->line());
        [$headers, $first, $size] = [[], [], 0];
        while (($line = $this->line()) !== '') {
            [, $name, $value] = self::parse('(' . self::TOKEN . '):[ \t]*([^\0\r]*)', $line);
            $headers[$name][] = rtrim($value);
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
        return new Request($method, $target, $headers, $body, $minor === '1' && ($first['connection'] ?? '') !== 'close');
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
            fwrite($body, $part);
            $size -= strlen($part);
        }
    }

    /** @return list<string> */
    private static function parse(string $pattern, string $text): array
    {
        return preg_match("/^$pattern$/D", $text, $match) ? $match : throw new \UnexpectedValueException();
    }
}
