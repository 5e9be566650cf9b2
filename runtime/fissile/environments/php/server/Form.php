<?php

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\UploadedFile;

/** A form that cannot be given to the function whole. Its code is the status for the caller. */
final class BadForm extends \Exception
{
}

/** Form bodies, which PHP parses only when a web server runs it. */
final class Form
{
    private const MAX_FIELD_BYTES = 16 << 20;
    private const MAX_PARTS = 1000;

    /** @var list<array{string, array<string, string|int>}> each field's name, and its entry of `$_FILES` */
    private static array $files = [];

    /**
     * Sets `$_POST` and `$_FILES`. The uploads are temporary files, until `discard`.
     *
     * @param resource $body
     */
    public static function parse(string $contentType, $body): void
    {
        [$_POST, $_FILES] = [[], []];
        if (stripos($contentType, 'application/x-www-form-urlencoded') === 0) {
            // curl gives any body this type, so a large one is more likely meant for php://input than a form.
            if (fstat($body)['size'] > self::MAX_FIELD_BYTES) {
                error_log('the body is over ' . self::MAX_FIELD_BYTES . ' bytes, so $_POST is empty; php://input has it');
            } else {
                parse_str(stream_get_contents($body), $_POST);
            }
        } elseif (preg_match('/^multipart\/form-data\s*;.*boundary="?([^";]+)/i', $contentType, $boundary)) {
            $_POST = self::nest(fstat($body)['size'] ? self::readParts(new Parts($body), "\r\n--$boundary[1]") : []);
            foreach (['name', 'full_path', 'type', 'tmp_name', 'error', 'size'] as $key) {
                foreach (self::nest(array_map(fn ($file) => [$file[0], $file[1][$key]], self::$files)) as $name => $value) {
                    $_FILES[$name][$key] = $value;
                }
            }
        }
    }

    /** @return array<mixed> */
    public static function uploads(): array
    {
        return self::nest(array_map(function (array $entry) {
            [$name, $file] = $entry;
            return [$name, new UploadedFile($file['tmp_name'], $file['size'], $file['error'], $file['name'], $file['type'])];
        }, self::$files));
    }

    public static function isUpload(string $path): bool
    {
        return in_array($path, self::paths(), true) && file_exists($path);
    }

    public static function discard(): void
    {
        array_map(unlink(...), array_filter(self::paths(), file_exists(...)));
        self::$files = [];
    }

    /** Leaves the uploads to a script that works on after its response. */
    public static function forget(): void
    {
        self::$files = [];
    }

    /** @return list<string> */
    private static function paths(): array
    {
        return array_column(array_column(self::$files, 1), 'tmp_name');
    }

    /** @return list<array{string, string}> the fields that are not files */
    private static function readParts(Parts $parts, string $boundary): array
    {
        [$fields, $room] = [[], self::MAX_FIELD_BYTES];
        $text = function (string $end) use ($parts, &$room): string {
            $text = '';
            foreach ($parts->until($end) as $piece) {
                if (($room -= strlen($piece)) < 0) {
                    throw new BadForm('the fields of the form are over ' . self::MAX_FIELD_BYTES . ' bytes', 413);
                }
                $text .= $piece;
            }
            return $text;
        };
        $text($boundary);
        for ($count = 1; !$parts->comesNext('--'); $count++) {
            if ($count > self::MAX_PARTS) {
                throw new BadForm('the form has more than ' . self::MAX_PARTS . ' parts', 413);
            }
            $head = $text("\r\n\r\n");
            [$name, $path] = [self::parameter('name', $head) ?? '', self::parameter('filename', $head)];
            if ($path === null) {
                $fields[] = [$name, $text($boundary)];
            } elseif ($path === '') { // What a browser sends when no file was chosen.
                $text($boundary);
                self::noteFile($name, '', '', '', UPLOAD_ERR_NO_FILE);
            } else {
                $type = preg_match('/\ncontent-type:\s*([^\r;]*)/i', $head, $match) ? $match[1] : '';
                self::save($name, $path, $type, $parts->until($boundary));
            }
        }
        return $fields;
    }

    /** @param iterable<string> $pieces */
    private static function save(string $name, string $path, string $type, iterable $pieces): void
    {
        $temporary = tempnam(sys_get_temp_dir(), 'php') ?: throw new BadForm('the upload cannot be stored', 507);
        self::noteFile($name, $path, $type, $temporary, UPLOAD_ERR_OK);
        $file = fopen($temporary, 'wb');
        foreach ($pieces as $piece) {
            if (fwrite($file, $piece) !== strlen($piece)) {
                throw new BadForm('the upload cannot be stored', 507);
            }
        }
        self::$files[count(self::$files) - 1][1]['size'] = ftell($file);
    }

    private static function noteFile(string $field, string $full_path, string $type, string $tmp_name, int $error): void
    {
        $name = preg_replace('~^.*[/\\\\]~s', '', $full_path);
        self::$files[] = [$field, compact('name', 'full_path', 'type', 'tmp_name', 'error') + ['size' => 0]];
    }

    /**
     * Arranges values by names such as `photos[]` or `user[name]`, by PHP's own rules.
     *
     * @param list<array{string, mixed}> $pairs
     * @return array<mixed>
     */
    private static function nest(array $pairs): array
    {
        parse_str(implode('&', array_map(fn ($i) => urlencode($pairs[$i][0]) . "=$i", array_keys($pairs))), $tree);
        array_walk_recursive($tree, function (&$leaf) use ($pairs) {
            $leaf = $pairs[(int) $leaf][1];
        });
        return $tree;
    }

    private static function parameter(string $name, string $head): ?string
    {
        $found = preg_match('/[;\s]' . $name . '=(?|"((?:\\\\.|[^"\\\\])*+)"|([^;\s]*))/i', $head, $match);
        return $found ? strtr($match[1], ['\"' => '"', '\\\\' => '\\']) : null;
    }
}

/** A multipart body, read in flat memory. */
final class Parts
{
    private string $buffer = "\r\n"; // The first boundary has no line before it.

    /** @param resource $body */
    public function __construct(private readonly mixed $body)
    {
    }

    /** @return \Generator<string> what comes before `$end`, which is skipped */
    public function until(string $end): \Generator
    {
        while (($at = strpos($this->buffer, $end)) === false) {
            yield substr($this->buffer, 0, -strlen($end));
            $this->buffer = substr($this->buffer, -strlen($end));
            $this->fill();
        }
        yield substr($this->buffer, 0, $at);
        $this->buffer = substr($this->buffer, $at + strlen($end));
    }

    public function comesNext(string $text): bool
    {
        while (strlen($this->buffer) < strlen($text)) {
            $this->fill();
        }
        return str_starts_with($this->buffer, $text);
    }

    private function fill(): void
    {
        $piece = (string) fread($this->body, 65536);
        $this->buffer .= $piece !== '' ? $piece : throw new BadForm('the form ends before its last boundary', 400);
    }
}
