<?php

declare(strict_types=1);

namespace Fissile;

use Psr\Http\Message\ResponseInterface;

/** One connection, in a process of its own. */
final class Session
{
    public const CALLS = 'calls';
    public const CONTROL = 'control';
    public const LIKE_FISSION = 'like Fission';

    private const FAILED = '500 Internal Server Error';
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;

    private ?Code $code = null;
    /** Answers the request in hand if the function's code ends this process. Gets the fatal error, if any. */
    private ?\Closure $lastWords = null;

    public function __construct(
        private readonly Connection $connection,
        private readonly string $role,
        private readonly string $orderFile,
        private readonly int $server,
    ) {
    }

    public function run(): never
    {
        mt_srand();
        // Registered from a shutdown function, it runs after those that the function's code has registered.
        register_shutdown_function(fn () => register_shutdown_function($this->sayLastWords(...)));
        while ($request = $this->connection->next()) {
            $this->route($request);
            if (!$request->keepAlive) {
                break;
            }
        }
        exit(0);
    }

    private function route(Request $request): void
    {
        match ([$this->role, "$request->method $request->target"]) {
            [self::CONTROL, 'GET /info'] => $this->answer($request, '200 OK', ['protocol' => 1, 'features' => ['variables']]),
            [self::CONTROL, 'POST /exit'] => $this->endEverything($request),
            [self::CONTROL, 'POST /v2/specialize'],
            [self::LIKE_FISSION, 'POST /v2/specialize'] => $this->specialize($request, stream_get_contents($request->body)),
            [self::LIKE_FISSION, 'POST /specialize'] => $this->specialize($request, '{}'),
            [self::LIKE_FISSION, 'GET /healthz'] => $this->answer($request, '200 OK'),
            default => $this->role === self::CONTROL ? $this->answer($request, '404 Not Found') : $this->call($request),
        };
    }

    private function specialize(Request $request, string $text): void
    {
        $this->inChild($request, function () use ($request, $text) {
            $root = '';
            $this->lastWords = function (?\Throwable $error) use ($request, &$root) {
                $report = Code::describe($error ?? new LoadError('the code called exit as it loaded'), $root);
                error_log($report['traceback']);
                $this->answer($request, self::FAILED, $report);
            };
            if (file_exists($this->orderFile)) {
                throw new LoadError('this worker already holds a function');
            }
            $order = json_decode($text, true, flags: JSON_THROW_ON_ERROR);
            $root = self::rootOf($order);
            self::codeOf($order)->check();
            $draft = tempnam(dirname($this->orderFile), 'order');
            if (!file_put_contents($draft, $text) || !rename($draft, $this->orderFile)) {
                throw new LoadError("cannot write $this->orderFile");
            }
            $this->lastWords = fn () => $this->answer($request, '200 OK');
        });
    }

    private function call(Request $request): void
    {
        if ($this->code === null && !file_exists($this->orderFile)) {
            $this->connection->sendText($request, self::FAILED, 'text/plain', "no function is loaded\n");
            return;
        }
        $fresh = $this->code === null;
        $this->code ??= self::codeOf(json_decode(file_get_contents($this->orderFile), true));
        Context::setSuperglobals($request);
        if ($this->code->handler === null) {
            $this->inChild($request, fn () => $this->runScript($request));
        } else {
            $this->runHandler($request, $fresh);
        }
    }

    private function runScript(Request $request): void
    {
        $output = fopen('php://temp', 'w+b');
        ob_start(function (string $part) use ($output) {
            fwrite($output, $part);
            return '';
        }, 65536);
        $this->lastWords = function (?\Throwable $error) use ($request, $output) {
            if ($error) {
                $this->fail($request, $error);
                return;
            }
            while (@ob_end_flush()) {
            }
            $length = ftell($output);
            rewind($output);
            $parts = self::parts(fn () => feof($output) ? null : fread($output, 65536));
            $headers = ['Content-Type' => ['text/html; charset=utf-8']];
            $this->connection->send($request, (http_response_code() ?: 200) . ' ', $headers, $parts, $length, false);
        };
        includeOnce($this->code->file);
    }

    private function runHandler(Request $request, bool $fresh): void
    {
        $this->lastWords = fn (?\Throwable $error) => $this->fail($request, $error ?? new LoadError('the handler called exit'), true);
        try {
            $fresh && $this->code->load();
            $fresh = false;
            $context = Context::make($request);
            $result = ($this->code->handler)($context);
            $response = $result instanceof ResponseInterface ? $result : $context['response'];
            $body = $response->getBody();
            $body->isSeekable() && $body->rewind();
        } catch (\Throwable $error) {
            $this->lastWords = null;
            // PHP includes a file once, so code that stopped halfway through loading needs another process.
            $this->fail($request, $error, close: $fresh);
            $fresh && exit(1);
            return;
        }
        $this->lastWords = null;
        $status = "{$response->getStatusCode()} " . strtr($response->getReasonPhrase(), "\r\n", '  ');
        $parts = self::parts(fn () => $body->eof() ? null : $body->read(65536));
        $length = $body->isSeekable() ? $body->getSize() : null;
        $this->connection->send($request, $status, $response->getHeaders(), $parts, $length, false);
    }

    /** Runs code that must leave no trace, such as functions that cannot be declared twice. It sets `lastWords`. */
    private function inChild(Request $request, \Closure $work): void
    {
        $child = pcntl_fork();
        if ($child === 0) {
            mt_srand();
            try {
                $work();
            } catch (\Throwable $error) {
                $this->sayLastWords($error);
            }
            exit(0);
        }
        if ($child < 0 || pcntl_waitpid($child, $status) < 0 || pcntl_wifsignaled($status)) {
            $this->fail($request, new LoadError('the process was killed, or could not start'), true);
            exit(1);
        }
    }

    private function sayLastWords(?\Throwable $error = null): void
    {
        ini_set('memory_limit', '-1');
        $last = error_get_last();
        if ($last && $last['type'] & self::FATAL) {
            $error ??= new \ErrorException($last['message'], 0, $last['type'], $last['file'], $last['line']);
        }
        [$say, $this->lastWords] = [$this->lastWords, null];
        $say && $say($error);
    }

    private function fail(Request $request, \Throwable $error, bool $close = false): void
    {
        error_log(Code::describe($error, '')['traceback']);
        $this->connection->sendText($request, self::FAILED, 'text/plain', "Internal Server Error\n", $close);
    }

    private function endEverything(Request $request): void
    {
        $this->answer($request, '200 OK');
        posix_kill(-$this->server, SIGKILL) || posix_kill($this->server, SIGKILL);
    }

    /** @param array<string, mixed> $body */
    private function answer(Request $request, string $status, array $body = []): void
    {
        $text = json_encode((object) $body, JSON_INVALID_UTF8_SUBSTITUTE);
        $this->connection->sendText($request, $status, 'application/json', $text);
    }

    /** @param array<string, mixed> $order */
    private static function codeOf(array $order): Code
    {
        foreach ($order['variables'] ?? [] as $name => $value) {
            putenv("$name=$value");
        }
        $_ENV = getenv();
        return new Code(self::rootOf($order), ($order['envVersion'] ?? 2) === 1 ? '' : $order['functionName'] ?? '');
    }

    /** @param array<string, mixed> $order */
    private static function rootOf(array $order): string
    {
        $path = $order['filepath'] ?? '/userfunc/user';
        return realpath($path) ?: $path;
    }

    /** @return \Generator<string> */
    private static function parts(\Closure $read): \Generator
    {
        while (($part = $read()) !== null) {
            yield $part;
        }
    }
}
