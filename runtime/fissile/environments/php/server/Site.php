<?php

declare(strict_types=1);

namespace Fissile;

/** An app's document root: which script or static file a path stands for. Any other path is the front controller's. */
final class Site
{
    /** What a page links to. These are served even from among the project's own files. */
    private const ASSETS = [
        'html' => 'text/html', 'htm' => 'text/html', 'css' => 'text/css', 'js' => 'text/javascript', 'mjs' => 'text/javascript',
        'png' => 'image/png', 'jpg' => 'image/jpeg', 'jpeg' => 'image/jpeg', 'gif' => 'image/gif', 'svg' => 'image/svg+xml',
        'webp' => 'image/webp', 'avif' => 'image/avif', 'ico' => 'image/x-icon', 'woff' => 'font/woff', 'woff2' => 'font/woff2',
        'ttf' => 'font/ttf', 'otf' => 'font/otf', 'eot' => 'application/vnd.ms-fontobject', 'mp3' => 'audio/mpeg',
        'ogg' => 'audio/ogg', 'wav' => 'audio/wav', 'mp4' => 'video/mp4', 'webm' => 'video/webm', 'pdf' => 'application/pdf',
        'wasm' => 'application/wasm', 'webmanifest' => 'application/manifest+json',
    ];
    private const DATA = ['json' => 'application/json', 'map' => 'application/json', 'xml' => 'application/xml', 'txt' => 'text/plain', 'csv' => 'text/csv'];
    private const ALWAYS_PUBLIC = '~^/(robots\.txt|sitemap\.xml|manifest\.json|\.well-known/.+)$~D';
    private const HIDDEN = '~/\.(?!well-known/)|\0~';
    private const SOURCE = '~\.(php\d?|phps|phtml|phar|inc)(\W[^/]*)?$~iD';
    /** A script that keeps web callers out by testing for the command line would let them in, as this server runs there. */
    private const FOR_CONSOLE = '~\A#!|(PHP_SAPI|php_sapi_name)\b.{0,40}[\'"]cli[\'"]|[\'"]cli[\'"].{0,40}(PHP_SAPI|php_sapi_name)|defined\(\W*STDIN~i';
    /** Packages that take the mount path off REQUEST_URI. */
    private const MOUNTABLE = ['symfony/http-kernel', 'yiisoft/yii2', 'cakephp/cakephp', 'bramus/router', 'mikecao/flight', 'flightphp/core'];

    public readonly string $root;

    public function __construct(private readonly string $project, private readonly string $frontController)
    {
        $this->root = dirname($frontController);
    }

    /** @return array{string, string} the file or folder, and what follows a script's name in the path */
    public function resolve(string $path): array
    {
        if (!preg_match(self::HIDDEN, $path)) {
            [$name, $rest] = preg_match('~^(.*?\.php)(/.*)$~sD', $path, $match) ? [$match[1], $match[2]] : [$path, ''];
            foreach ($path === '/' ? [] : [$name, "$name/index.php", "$name/index.html"] as $candidate) {
                $candidate = preg_replace('~/+~', '/', $candidate);
                if ($this->isPublic($candidate)) {
                    $lacksSlash = is_dir($this->root . $name) && !str_ends_with($name, '/');
                    return [$this->root . ($lacksSlash ? $name : $candidate), $rest];
                }
            }
        }
        return [$this->frontController, $path === '/' ? '' : $path];
    }

    /** Whether the code takes its script's folder off REQUEST_URI. Other code would find no page if that had a mount path. */
    public function readsMountPath(): bool
    {
        if (array_filter(self::MOUNTABLE, fn ($package) => is_dir("$this->project/vendor/$package"))) {
            return true;
        }
        $own = new \RecursiveCallbackFilterIterator(
            new \RecursiveDirectoryIterator($this->project, \FilesystemIterator::SKIP_DOTS),
            fn ($file) => !in_array($file->getFilename(), ['vendor', 'node_modules', 'tests']),
        );
        foreach (new \RecursiveIteratorIterator($own) as $path => $file) {
            $text = $file->isFile() && str_ends_with($path, '.php') ? file_get_contents($path) : '';
            if (str_contains($text, 'REQUEST_URI') && preg_match('/SCRIPT_NAME|dirname\(.*PHP_SELF/', $text) && preg_match('/substr|_replace/', $text)) {
                return true;
            }
        }
        return false;
    }

    public static function send(Connection $connection, Request $request, string $path): void
    {
        if (!in_array($request->method, ['GET', 'HEAD'])) {
            $connection->send($request, '405 Method Not Allowed', ['Allow' => ['GET, HEAD']], [], 0, false);
            return;
        }
        $file = fopen($path, 'rb');
        ['size' => $size, 'ctime' => $time] = fstat($file);
        $type = (self::ASSETS + self::DATA)[self::extension($path)] ?? 'application/octet-stream';
        $tag = sprintf('"%x-%x"', $time, $size);
        $headers = ['Content-Type' => [Head::withCharset($type)], 'ETag' => [$tag], 'Accept-Ranges' => ['bytes']];
        $asked = array_map(fn ($values) => $values[0], array_change_key_case($request->headers));
        [$status, $left] = [str_contains($asked['if-none-match'] ?? '', $tag) ? '304 Not Modified' : '200 OK', $size];
        // Safari plays no media without ranges. Any other form of one gets the whole file, as HTTP allows.
        if ($status === '200 OK' && ($asked['if-range'] ?? $tag) === $tag && preg_match('/^bytes=(\d{1,18})-(\d{0,18})$/D', $asked['range'] ?? '', $range)) {
            [$first, $last] = [(int) $range[1], min($size - 1, $range[2] === '' ? $size : (int) $range[2])];
            if ($first <= $last) {
                [$status, $left, $headers['Content-Range']] = ['206 Partial Content', $last - $first + 1, ["bytes $first-$last/$size"]];
                fseek($file, $first);
            }
        }
        $parts = function () use ($file, $left) {
            for (; $left > 0 && ($part = (string) fread($file, min($left, 65536))) !== ''; $left -= strlen($part)) {
                yield $part;
            }
        };
        $connection->send($request, $status, $headers, $parts(), $left, false);
    }

    /** A link is judged by its own name and by its target's. */
    private function isPublic(string $name): bool
    {
        clearstatcache(true);
        $real = realpath($this->root . $name);
        if (!$real || !is_file($real) || !str_starts_with($real, "$this->project/")) {
            return false;
        }
        $target = substr($real, strlen($this->project));
        $isScript = str_ends_with($name, '.php');
        if (preg_match(self::HIDDEN, $target) || !$isScript && (preg_match(self::SOURCE, $name) || preg_match(self::SOURCE, $target))) {
            return false;
        }
        if (Htaccess::denies($this->root, $name) || $isScript && preg_match(self::FOR_CONSOLE, file_get_contents($real))) {
            return false;
        }
        if ($this->root !== $this->project) {
            return true;
        }
        // The root holds the whole project, with its settings, data and packages.
        $isPackage = preg_match('~^/node_modules/~i', $target) || preg_match('~^/vendor/~i', $target) && is_file("$this->root/vendor/autoload.php");
        return !$isPackage && ($isScript || isset(self::ASSETS[self::extension($real)]) || preg_match(self::ALWAYS_PUBLIC, $target));
    }

    private static function extension(string $path): string
    {
        return strtolower(pathinfo($path, PATHINFO_EXTENSION));
    }
}
