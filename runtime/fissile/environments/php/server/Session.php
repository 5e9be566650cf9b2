<?php

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\Stream;
use Psr\Http\Message\ResponseInterface;

/** One connection, in a process of its own. */
final class Session
{
    public const CALLS = 'calls';
    public const CONTROL = 'control';
    public const LIKE_FISSION = 'like Fission';

    private const FAILED = '500 Internal Server Error';
    private const INFO = ['protocol' => 1, 'features' => ['variables', 'echo', 'running', 'background', 'exec', 'proc']];
    /** Laravel and Symfony would take PHP's command line for a console. */
    private const APP_VARIABLES = ['APP_RUNNING_IN_CONSOLE' => 'false', 'APP_RUNTIME_MODE' => 'web=1'];
    private const SPARE_DESCRIPTORS = 4;

    private readonly string $specializeFile;
    private readonly string $copy;
    private readonly Running $running;
    private ?Code $code = null;
    private bool $loaded = false;
    private bool $mountsUri = false;
    /** Answers the request in hand if the function's code ends this process. Gets the fatal error, if any. */
    private ?\Closure $lastWords = null;

    /** @param string $folder holds what the server's processes share */
    public function __construct(
        private readonly Connection $connection,
        private readonly string $role,
        private readonly string $folder,
        private readonly int $server,
    ) {
        [$this->specializeFile, $this->copy] = ["$folder/specialize.json", "$folder/function.php"];
        $this->running = new Running($folder);
    }

    public function run(): never
    {
        mt_srand();
        // Registered from a shutdown function, it runs after those that the function's code has registered.
        register_shutdown_function(fn () => $this->connection->isOurs() && register_shutdown_function($this->end(...)));
        while ($request = $this->connection->next()) {
            $this->route($request);
            if (!$request->keepAlive) {
                break;
            }
            $this->loaded && $this->connection->await();
        }
        exit(0);
    }

    private function route(Request $request): void
    {
        match ([$this->role, "$request->method $request->target"]) {
            [self::CONTROL, 'GET /info'] => $this->answer($request, '200 OK', self::INFO),
            [self::CONTROL, 'GET /running'] => $this->answer($request, '200 OK', [
                'calls' => $this->running->tokens(),
                'background' => $this->running->background(),
            ]),
            [self::CONTROL, 'POST /proc'] => $this->passProc($request),
            [self::CONTROL, 'POST /exec'] => $this->askForCommand($request),
            [self::CONTROL, 'POST /exit'] => $this->endEverything($request),
            [self::CONTROL, 'POST /v2/specialize'],
            [self::LIKE_FISSION, 'POST /v2/specialize'] => $this->specialize($request, stream_get_contents($request->body)),
            [self::LIKE_FISSION, 'POST /specialize'] => $this->specialize($request, '{}'),
            [self::LIKE_FISSION, 'GET /healthz'] => $this->answer($request, '200 OK'),
            default => $this->role === self::CONTROL ? $this->answer($request, '404 Not Found') : $this->call($request),
        };
    }

    /** In a child, as the code must leave no trace here: its functions cannot be declared twice. */
    private function specialize(Request $request, string $text): void
    {
        $verdict = tmpfile();
        $this->inChild(fn () => $this->tryOrder($text, $verdict));
        rewind($verdict);
        $report = @unserialize(stream_get_contents($verdict));
        if ($report === false) {
            $report = Code::describe(new LoadError('the process was killed as it loaded the code'), '');
        }
        $report && error_log($report['traceback']);
        $this->answer($request, $report ? self::FAILED : '200 OK', $report);
    }

    /** @param resource $verdict gets the report of what failed, which is empty if nothing did */
    private function tryOrder(string $text, $verdict): void
    {
        [$process, $root, $error] = [getmypid(), '', new LoadError('the code called exit as it loaded')];
        register_shutdown_function(function () use ($process, $verdict, &$root, &$error) {
            if (getmypid() === $process) {
                ini_set('memory_limit', '-1');
                fwrite($verdict, serialize($error ? Code::describe(Code::fatalError() ?? $error, $root, $this->copy) : []));
            }
        });
        try {
            if (file_exists($this->specializeFile)) {
                throw new LoadError('this worker already holds a function');
            }
            @unlink($this->copy);
            $spec = json_decode($text, true, flags: JSON_THROW_ON_ERROR);
            if (!in_array($style = $spec['style'] ?? '', ['', 'app'])) {
                throw new LoadError("the style $style is for Python and Node.js; in PHP, deploy a script, a handler or an app");
            }
            $root = $spec['filepath'] = Code::enter($spec['filepath'] ?? '/userfunc/user', $spec['filename'] ?? '');
            $code = $this->codeOf($spec);
            $code->check();
            $text = json_encode(['mountsUri' => (bool) $code->site?->readsMountPath()] + $spec, JSON_THROW_ON_ERROR);
            getmypid() === $process || exit(0);
            $draft = "$this->specializeFile.$process";
            if (!file_put_contents($draft, $text) || !rename($draft, $this->specializeFile)) {
                throw new LoadError("cannot write $this->specializeFile");
            }
            $error = null;
        } catch (\Throwable $error) {
        }
    }

    private function call(Request $request): void
    {
        if ($this->code === null && !file_exists($this->specializeFile)) {
            $this->connection->sendText($request, self::FAILED, 'text/plain', "no function is loaded\n");
            return;
        }
        if ($this->code === null) {
            $spec = json_decode(file_get_contents($this->specializeFile), true);
            Code::enter($spec['filepath']);
            [$this->code, $this->mountsUri] = [$this->codeOf($spec), $spec['mountsUri']];
        }
        [$file, $overrides] = [$this->code->file, []];
        if ($this->code->isApp) {
            [$path, $query] = explode('?', $request->target, 2) + [1 => null];
            $site = $this->code->site;
            [$file, $pathInfo] = $site?->resolve(rawurldecode($path)) ?? [$file, $path === '/' ? '' : rawurldecode($path)];
            if ($site && is_dir($file)) {
                $location = './' . basename($path) . '/' . ($query === null ? '' : "?$query");
                $this->connection->send($request, '301 Moved Permanently', ['Location' => [$location]], [], 0, false);
                return;
            }
            if ($site && !str_ends_with($file, '.php') && $file !== realpath($this->code->file)) {
                Site::send($this->connection, $request, $file);
                return;
            }
            $overrides = Context::forwarded($request, $site->root ?? dirname($file), $file, $pathInfo, $this->mountsUri);
        }
        try {
            Context::begin($request, $file, $overrides);
            $this->code->handler === null ? $this->runScript($request, $file) : $this->runHandler($request);
        } catch (BadForm $error) {
            $this->connection->sendText($request, "{$error->getCode()} ", 'text/plain', "{$error->getMessage()}\n");
        }
        Form::discard();
    }

    private function runScript(Request $request, string $file): void
    {
        $script = new Script($this->code, $this->running);
        $killed = !$this->inChild(function () use ($request, $script, $file) {
            Context::setRawBody($request);
            $script->run($file);
        });
        Form::discard();
        [$status, $headers] = $script->head() ?? [null, []];
        if ($status === null) { // The script's process has logged the cause, if it could.
            $this->fail($request, $killed ? new LoadError('the process was killed, or could not start') : null);
        } elseif ($error = self::checkStatus($status)) {
            $this->fail($request, $error);
        } else {
            $parts = self::parts(fn () => feof($script->body) ? null : fread($script->body, 65536));
            $this->connection->send($request, "$status ", $headers, $parts, fstat($script->body)['size'], false);
        }
    }

    private function runHandler(Request $request): void
    {
        $this->lastWords = fn (?\Throwable $error) => $this->fail($request, $error ?? new LoadError('the handler called exit'), true);
        $error = null;
        try {
            $response = $this->askHandler($request);
            $body = $response->getBody();
            $body->isSeekable() && $body->rewind();
            $length = $body->isSeekable() ? $body->getSize() : null;
        } catch (\Throwable $error) {
        }
        if (!$this->connection->isOurs()) { // A child has nobody to return to.
            $error ? throw $error : exit(0);
        }
        $this->lastWords = null;
        while (ob_get_level() && ob_end_flush()) {
        }
        $spent = $this->isSpent();
        if ($error) {
            $this->fail($request, $error, $spent);
        } else {
            $inert = $body::class === Stream::class && $length !== null;
            $inert || $request->token === '' || $this->running->begin($request->token);
            $status = "{$response->getStatusCode()} " . strtr($response->getReasonPhrase(), "\r\n", '  ');
            $parts = self::parts(fn () => $body->eof() ? null : $body->read(65536));
            $this->connection->send($request, $status, $response->getHeaders(), $parts, $length, $spent) || exit(0);
            $this->running->end();
        }
        $spent && exit(0);
    }

    private function askHandler(Request $request): ResponseInterface
    {
        Context::setRawBody($request);
        if (!$this->loaded) {
            captureOutput(writeToLog(...));
            $this->code->load();
            $this->exitOnSigterm();
            $this->loaded = true;
        }
        $context = Context::make($request);
        $result = ($this->code->handler)($context);
        $response = $result instanceof ResponseInterface ? $result : $context['response'];
        $isContent = is_array($result) || is_object($result) || is_string($result) && $result !== '';
        if ($isContent && $result !== $response && $response->getBody()->getSize() === 0) {
            throw new \TypeError(
                'the handler returned ' . get_debug_type($result) . ', which is not sent; '
                . "write to \$context['response']->getBody(), or return a PSR-7 response"
            );
        }
        Head::close();
        foreach (Head::headers() as $name => $values) {
            if (!$response->hasHeader((string) $name) || !strcasecmp((string) $name, 'Set-Cookie')) {
                $response = $response->withAddedHeader((string) $name, $values);
            }
        }
        if ($response->getStatusCode() === 200 && Head::$status !== 200) {
            $response = $response->withStatus(Head::$status);
        }
        return ($error = self::checkStatus($response->getStatusCode())) ? throw $error : $response;
    }

    /** So that a handler's own signal handler, shutdown functions and destructors run when the worker stops. */
    private function exitOnSigterm(): void
    {
        $theirs = pcntl_signal_get_handler(SIGTERM);
        pcntl_signal(SIGTERM, function (...$arguments) use ($theirs) {
            is_callable($theirs) && $theirs(...$arguments);
            $this->connection->isOurs() && exit(0);
            if (!is_callable($theirs)) { // A child of the handler ends as it would under plain PHP.
                pcntl_signal(SIGTERM, SIG_DFL);
                posix_kill(getmypid(), SIGTERM);
            }
        }, restart_syscalls: false);
    }

    /**
     * Whether the next call needs a new process. PHP includes a file once, even one that failed halfway, and it
     * would take this call's session for the next caller's.
     */
    private function isSpent(): bool
    {
        if (!$this->loaded || Head::hasSession() || !is_resource(STDOUT) || !is_resource(STDERR)) {
            return true;
        }
        return in_array(false, array_map(fn () => @fopen('/dev/null', 'rb'), range(1, self::SPARE_DESCRIPTORS)), true);
    }

    /** False if the child was killed, or could not start. */
    private function inChild(\Closure $work): bool
    {
        $child = pcntl_fork();
        if ($child === 0) {
            $this->connection->close();
            mt_srand();
            $work();
            exit(0);
        }
        if ($child < 0 || pcntl_waitpid($child, $status, $this->code?->isApp ? WUNTRACED : 0) <= 0) {
            return false;
        }
        if (pcntl_wifstopped($status)) { // It has finished its response, and works on.
            Form::forget();
            posix_kill($child, SIGCONT);
        }
        while ($this->code?->isApp && pcntl_wait($earlier, WNOHANG) > 0) {
        }
        return !pcntl_wifsignaled($status);
    }

    private function end(): void
    {
        ini_set('memory_limit', '-1');
        $this->lastWords && ($this->lastWords)(Code::fatalError());
        Form::discard();
        $this->connection->close();
    }

    private function fail(Request $request, ?\Throwable $error, bool $close = false): void
    {
        $error && error_log(Code::describe($error, $this->code->root, $this->copy)['traceback']);
        $this->connection->sendText($request, self::FAILED, 'text/plain', "Internal Server Error\n", $close);
    }

    private static function checkStatus(int $status): ?\ValueError
    {
        return $status < 200 || $status > 999 ? new \ValueError("$status cannot be the status of a reply") : null;
    }

    private function askForCommand(Request $request): void
    {
        $text = stream_get_contents($request->body);
        $code = json_decode($text, true)['filepath'] ?? '';
        if (!file_exists($code)) {
            $this->answer($request, self::FAILED, Code::describe(new LoadError("there is no code at $code"), ''));
            return;
        }
        umask(0077); // It holds the variables.
        file_put_contents("$this->folder/exec.json", $text);
        $this->answer($request, '200 OK');
        posix_kill($this->server, SIGUSR1);
        exit(0);
    }

    /** Lets a pod's agent measure this container's processes. */
    private function passProc(Request $request): void
    {
        $agent = extension_loaded('sockets') ? @socket_create(AF_UNIX, SOCK_STREAM, 0) : false;
        if ($agent && @socket_connect($agent, getenv('FISSILE_SOCKET_DIR') . '/proc.sock') && $proc = @fopen('/proc', 'r')) {
            $rights = ['level' => SOL_SOCKET, 'type' => SCM_RIGHTS, 'data' => [$proc]];
            @socket_sendmsg($agent, ['iov' => ['.'], 'control' => [$rights]]);
        }
        $this->answer($request, '200 OK');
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

    /** @param array<string, mixed> $spec */
    private function codeOf(array $spec): Code
    {
        $isApp = ($spec['style'] ?? '') === 'app';
        foreach (($spec['variables'] ?? []) + ($isApp ? self::APP_VARIABLES : []) as $name => $value) {
            putenv("$name=$value");
        }
        $_ENV = getenv();
        $entryPoint = ($spec['envVersion'] ?? 2) === 1 ? '' : $spec['functionName'] ?? '';
        return new Code($spec['filepath'], $entryPoint, $this->copy, $isApp);
    }

    /** @return \Generator<string> */
    private static function parts(\Closure $read): \Generator
    {
        while (($part = $read()) !== null) {
            yield $part;
        }
    }
}
