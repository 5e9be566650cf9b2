<?php

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\UploadedFile;
use GuzzleHttp\Psr7\Utils;

/** Form bodies, which PHP parses only when a web server runs it. A larger body is left to be read as a stream. */
final class Form
{
    private const MAX_BYTES = 16 << 20;

    /** @var list<array{string, string, string, string}> field, file name, type and content */
    private static array $files = [];

    /** @param resource $body */
    public static function parse(string $contentType, $body): void
    {
        self::$files = [];
        if (fstat($body)['size'] > self::MAX_BYTES) {
            return;
        }
        if (stripos($contentType, 'application/x-www-form-urlencoded') === 0) {
            parse_str(stream_get_contents($body), $_POST);
        } elseif (preg_match('/^multipart\/form-data\s*;.*boundary="?([^";]+)/i', $contentType, $boundary)) {
            $fields = [];
            foreach (explode("\r\n--$boundary[1]", "\r\n" . stream_get_contents($body)) as $part) {
                [$head, $content] = explode("\r\n\r\n", $part, 2) + [1 => ''];
                $name = self::find('[;\s]name="([^"]*)"', $head);
                $fileName = self::find('[;\s]filename="([^"]*)"', $head);
                if ($name !== null && $fileName !== null) {
                    self::$files[] = [$name, $fileName, self::find('\ncontent-type:\s*([^\r]*)', $head) ?? '', $content];
                } elseif ($name !== null) {
                    $fields[] = [$name, $content];
                }
            }
            $_POST = self::nest($fields);
        }
    }

    /** @return array<mixed> */
    public static function uploads(): array
    {
        return self::nest(array_map(function (array $file) {
            [$name, $fileName, $type, $content] = $file;
            return [$name, new UploadedFile(Utils::streamFor($content), strlen($content), UPLOAD_ERR_OK, $fileName, $type)];
        }, self::$files));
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

    private static function find(string $pattern, string $head): ?string
    {
        return preg_match("/$pattern/i", $head, $match) ? $match[1] : null;
    }
}
