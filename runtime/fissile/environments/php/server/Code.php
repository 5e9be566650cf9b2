<?php

declare(strict_types=1);

namespace Fissile;

final class LoadError extends \Exception
{
}

/** A function's code: a script whose output is the answer, or a handler in a file (`FILE::HANDLER`). */
final class Code
{
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;

    public readonly string $file;
    public readonly ?string $handler;
    public readonly ?Site $site;

    /** @param string $copy where to put a lone file that PHP cannot read as it is */
    public function __construct(public readonly string $root, string $entryPoint, string $copy, public readonly bool $isApp)
    {
        [$name, $handler] = explode('::', $entryPoint, 2) + [1 => null];
        if ($name === '' && is_file("$root/public/index.php") && ($isApp || !preg_grep('/\.php$/', scandir($root)))) {
            $name = 'public/index.php';
        }
        $this->file = is_dir($root) ? self::locate($root, $name) : self::readable($root, $copy);
        if (str_contains((string) file_get_contents($this->file, length: 4), "\0")) { // PHP would print it to the caller.
            throw new LoadError(basename($this->file) . ' is not UTF-8 text; save it as UTF-8');
        }
        $this->handler = $handler ?? ($name === '' && self::definesHandler($this->file) ? 'handler' : null);
        $this->site = $isApp && is_dir($root) && $this->handler === null ? new Site($root, realpath($this->file)) : null;
    }

    /** Changes to the code's folder. Returns the code's path, which for a lone file ends in the user's name for it. */
    public static function enter(string $path, string $filename = ''): string
    {
        $root = realpath($path) ?: throw new LoadError("there is no code at $path");
        chdir(is_dir($root) ? $root : dirname($root));
        putenv('PWD=' . getcwd());
        if (is_dir($root) || $filename === '') {
            return $root;
        }
        $named = dirname($root) . '/' . basename($filename);
        return !file_exists($named) && @copy($root, $named) ? $named : $root;
    }

    /** Throws what would stop the first call. A script is only parsed, as running it would be a call. */
    public function check(): void
    {
        if ($this->handler !== null) {
            $this->load();
            Context::make(new Request('GET', '/', [], fopen('php://memory', 'rb'), true));
        } else {
            self::tokens($this->file);
        }
    }

    public function load(): void
    {
        if (is_file($autoload = "$this->root/vendor/autoload.php")) {
            require_once $autoload;
        }
        ob_start(); // A byte-order mark or a blank line outside the tags is no part of any answer.
        includeOnce($this->file);
        ob_end_clean();
        if (!is_callable($this->handler)) {
            throw new LoadError("the code defines no function $this->handler; set the entry point to FILE::FUNCTION");
        }
    }

    /** The error that is ending this process, if one is. */
    public static function fatalError(): ?\ErrorException
    {
        $last = error_get_last();
        return $last && $last['type'] & self::FATAL
            ? new \ErrorException($last['message'], 0, $last['type'], $last['file'], $last['line'])
            : null;
    }

    /**
     * The body of a failed specialization, without this server's frames.
     *
     * @return array<string, string|int>
     */
    public static function describe(\Throwable $error, string $root, string $copy = ''): array
    {
        $type = $error instanceof LoadError ? 'LoadError' : $error::class;
        $report = ['type' => $type, 'message' => $error->getMessage()];
        $traceback = "$type: {$error->getMessage()}";
        foreach ([['file' => $error->getFile(), 'line' => $error->getLine()], ...$error->getTrace()] as $frame) {
            $file = $frame['file'] ?? __FILE__;
            $file = $file === $copy ? $root : $file;
            if (dirname($file) === __DIR__) {
                continue;
            }
            $isInside = $root !== '' && ($file === $root || str_starts_with($file, "$root/"));
            $file = $isInside ? (substr($file, strlen($root) + 1) ?: basename($file)) : $file;
            $traceback .= "\n  at $file:{$frame['line']}";
            if ($isInside && !str_starts_with($file, 'vendor/')) {
                $report += ['file' => $file, 'line' => $frame['line']];
            }
        }
        return $report + ['traceback' => $traceback];
    }

    /** PHP prints a byte-order mark, and all of a file in UTF-16. The agent has seen to the files of a zip. */
    private static function readable(string $file, string $copy): string
    {
        $text = file_get_contents($file);
        if (!preg_match('/^(\xEF\xBB\xBF|\xFF\xFE|\xFE\xFF)/', $text, $mark)) {
            return $file;
        }
        if (!file_exists($copy)) {
            $text = strlen($mark[1]) === 3 ? substr($text, 3) : @iconv('UTF-16', 'UTF-8', $text);
            file_put_contents($copy, $text === false ? throw new LoadError('the file is damaged UTF-16; save it as UTF-8') : $text);
        }
        return $copy;
    }

    private static function locate(string $folder, string $name): string
    {
        $scripts = array_values(preg_grep('/\.php$/', scandir($folder)));
        $name = $name ?: (count($scripts) === 1 ? $scripts[0] : 'index.php');
        if (!is_file("$folder/$name")) {
            $found = implode(', ', array_slice($scripts, 0, 10)) ?: 'none';
            throw new LoadError("the package has no file $name (it has $found); set the entry point to FILE::FUNCTION");
        }
        return "$folder/$name";
    }

    private static function definesHandler(string $file): bool
    {
        $words = array_filter(self::tokens($file), fn ($token) => !$token->isIgnorable());
        $depth = 0;
        $previous = null;
        foreach ($words as $word) {
            $depth += (int) $word->is(['{', T_DOLLAR_OPEN_CURLY_BRACES]) - (int) $word->is('}');
            if ($depth === 0 && $previous?->is(T_FUNCTION) && $word->text === 'handler') {
                return true;
            }
            $previous = $word;
        }
        return false;
    }

    /** @return list<\PhpToken> */
    private static function tokens(string $file): array
    {
        try {
            return \PhpToken::tokenize(file_get_contents($file), TOKEN_PARSE);
        } catch (\CompileError $error) {
            (new \ReflectionProperty(\Error::class, 'file'))->setValue($error, $file);
            throw $error;
        }
    }
}

/** Includes a file so that its top-level variables are global, as they are when PHP runs it directly. */
function includeOnce(string $__file): void
{
    preg_match_all('/\$([A-Za-z]\w*)/', file_get_contents($__file), $__names);
    foreach (array_diff(array_unique($__names[1]), ['this', 'GLOBALS']) as $__name) {
        global $$__name;
    }
    require_once $__file;
}
