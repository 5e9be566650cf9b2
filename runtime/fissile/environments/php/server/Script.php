<?php

declare(strict_types=1);

namespace Fissile;

/** One run of a script. Its process leaves the reply in two files, and has no connection to write to. */
final class Script
{
    /** @var resource */
    private $head;
    /** @var resource */
    public readonly mixed $body;

    public static ?self $current = null;

    private int $process;
    private bool $finished = false;
    private bool $failed = false;

    public function __construct(private readonly Code $code, private readonly Running $running)
    {
        [$this->head, $this->body] = [tmpfile(), tmpfile()];
    }

    /** In the script's own process. */
    public function run(string $file): never
    {
        $this->process = getmypid();
        if ($this->code->isApp) {
            self::$current = $this;
            require __DIR__ . '/fastcgi.php';
            $this->code->site && chdir(dirname($file)); // As web servers do, so scripts require '../vendor/autoload.php'.
        }
        captureOutput($this->take(...));
        ob_start(null, 65536); // The script's to clean or end, as the one that a web server's php.ini starts.
        register_shutdown_function(function () {
            $this->noteFatalError();
            register_shutdown_function(Head::close(...));
        });
        set_exception_handler(function (\Throwable $error) {
            $this->failed = true;
            error_log(Code::describe($error, $this->code->root)['traceback']);
            exit(255);
        });
        includeOnce($file);
        exit(0);
    }

    /** Has the response sent while the script goes on. Stopping is how this process tells the one that waits for it. */
    public function finish(): bool
    {
        if ($this->finished || getmypid() !== $this->process) {
            return false;
        }
        while (ob_get_level() && @ob_end_flush()) {
        }
        Head::close();
        $this->writeHead();
        $this->finished = true;
        $this->running->beginBackground(basename($_SERVER['SCRIPT_FILENAME'] ?? 'a script') . ' after its response');
        pcntl_signal(SIGTERM, fn () => exit(0), restart_syscalls: false);
        return posix_kill($this->process, SIGSTOP);
    }

    /**
     * Once that process has ended, or has finished its response. Null if the script failed.
     *
     * @return ?array{int, array<string, list<string>>}
     */
    public function head(): ?array
    {
        rewind($this->head);
        rewind($this->body);
        return @unserialize(stream_get_contents($this->head)) ?: null;
    }

    private function take(string $output, int $phase): void
    {
        if (getmypid() !== $this->process || $this->finished) {
            writeToLog($output);
            if ($phase & PHP_OUTPUT_HANDLER_FINAL && getmypid() === $this->process) {
                Form::discard();
                $this->running->end();
            }
            return;
        }
        if (fwrite($this->body, $output) !== strlen($output)) {
            $this->failed = true;
        }
        if ($phase & PHP_OUTPUT_HANDLER_FINAL) { // After the script's shutdown functions and destructors.
            $this->writeHead();
        }
    }

    private function writeHead(): void
    {
        $this->noteFatalError();
        $this->failed || fwrite($this->head, serialize([Head::$status, self::headers()]));
    }

    private function noteFatalError(): void
    {
        $this->failed = $this->failed || Code::fatalError();
    }

    /** @return array<string, list<string>> */
    private static function headers(): array
    {
        $headers = Head::headers();
        $type = isset(array_change_key_case($headers)['content-type']) ? '' : ini_get('default_mimetype');
        return $headers + ($type ? ['Content-Type' => [Head::withCharset($type)]] : []);
    }
}

/** Gives `$take` all that is printed from now on, at once. The code cannot end this buffer. */
function captureOutput(\Closure $take): void
{
    ob_start(function (string $output, int $phase) use ($take) {
        $take($output, $phase);
        return '';
    }, 1, PHP_OUTPUT_HANDLER_CLEANABLE | PHP_OUTPUT_HANDLER_FLUSHABLE);
}

function writeToLog(string $output): void
{
    is_resource(STDOUT) && fwrite(STDOUT, $output);
}
