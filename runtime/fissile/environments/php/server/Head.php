<?php

declare(strict_types=1);

namespace Fissile;

/** The status and headers that the call in hand has set with `header()` and its kin. See web.php. */
final class Head
{
    public static int $status = 200;
    public static ?\Closure $callback = null;

    /** @var array<string, array{string, list<string>}> the name as it was spelled and the values, by lower-case name */
    private static array $headers = [];

    public static function reset(): void
    {
        [self::$status, self::$headers, self::$callback] = [200, [], null];
    }

    public static function add(string $line, bool $replace): void
    {
        $line = rtrim($line, " \t\r\n");
        [$name, $value] = array_map(trim(...), explode(':', $line, 2)) + [1 => null];
        $key = strtolower($name);
        if (preg_match('/^HTTP\/\S+ +(\d+)[^\0\r\n]*$/iD', $line, $match)) {
            self::$status = (int) $match[1];
        } elseif ($value === null || strpbrk($line, "\0\r\n") || !preg_match('/^' . Connection::TOKEN . '$/', $name)) {
            trigger_error('header() takes one line of the form "Name: value"; this one is left out', E_USER_WARNING);
        } elseif ($key === 'status' && (int) $value) {
            self::$status = (int) $value;
        } else {
            if ($key === 'location' && self::$status !== 201 && intdiv(self::$status, 100) !== 3) {
                self::$status = 302;
            } elseif ($key === 'www-authenticate') {
                self::$status = 401;
            } elseif ($key === 'content-type') {
                $value = self::withCharset($value);
            }
            self::$headers[$key] = [$name, [...$replace ? [] : self::$headers[$key][1] ?? [], $value]];
        }
    }

    public static function remove(?string $name): void
    {
        self::$headers = $name === null ? [] : array_diff_key(self::$headers, [strtolower($name) => 0]);
    }

    /** @return array<string, list<string>> */
    public static function headers(): array
    {
        $headers = self::$headers + self::cachingOfSession();
        if ($cookie = self::cookieOfSession()) {
            $headers['set-cookie'] = ['Set-Cookie', [$cookie, ...$headers['set-cookie'][1] ?? []]];
        }
        return array_column($headers, 1, 0);
    }

    /** Gives the code its last chance to set headers. */
    public static function close(): void
    {
        [$callback, self::$callback] = [self::$callback, null];
        $callback && $callback();
    }

    public static function withCharset(string $type): string
    {
        $charset = ini_get('default_charset');
        return $charset && str_starts_with($type, 'text/') && !stripos($type, 'charset=') ? "$type; charset=$charset" : $type;
    }

    /** @param array<string, mixed> $options as `setcookie()` takes them */
    public static function cookie(string $name, string $value, array $options): string
    {
        $options = array_change_key_case($options);
        $texts = ['path' => 'path', 'domain' => 'domain', 'samesite' => 'SameSite'];
        $flags = ['secure' => 'secure', 'httponly' => 'HttpOnly', 'partitioned' => 'Partitioned'];
        if ($unknown = array_diff_key($options, $texts, $flags, ['expires' => 0])) {
            throw new \ValueError('a cookie has no option "' . key($unknown) . '"');
        }
        $written = $name . $value . implode(array_intersect_key($options, $texts));
        if ($name === '' || str_contains($name, '=') || strpbrk($written, ",; \t\r\n\v\f")) {
            throw new \ValueError('a cookie needs a name without "=", and cannot hold ",", ";" or white space');
        }
        $expires = $value === '' ? 1 : (int) ($options['expires'] ?? 0);
        $cookie = "$name=" . ($value === '' ? 'deleted' : $value);
        if ($expires > 0) {
            $cookie .= '; expires=' . gmdate('D, d M Y H:i:s', $expires) . ' GMT; Max-Age=' . max(0, $expires - time());
        }
        foreach (array_filter($options) as $key => $option) {
            $cookie .= isset($texts[$key]) ? "; $texts[$key]=$option" : (isset($flags[$key]) ? "; $flags[$key]" : '');
        }
        return $cookie;
    }

    public static function hasSession(): bool
    {
        return function_exists('session_id') && (isset($_SESSION) || session_id() !== '');
    }

    /** PHP's sessions work on the command line, but their headers go nowhere. So they are made again here. */
    private static function cookieOfSession(): ?string
    {
        $id = self::hasSession() && ini_get('session.use_cookies') ? session_id() : '';
        if ($id === '' || $id === (Context::$input[INPUT_COOKIE][session_name()] ?? null)) {
            return null;
        }
        $options = session_get_cookie_params();
        $options['expires'] = $options['lifetime'] ? time() + $options['lifetime'] : 0;
        unset($options['lifetime']);
        return self::cookie(session_name(), urlencode($id), $options);
    }

    /** @return array<string, array{string, list<string>}> */
    private static function cachingOfSession(): array
    {
        if (!self::hasSession()) {
            return [];
        }
        $age = 'max-age=' . 60 * session_cache_expire();
        return match (session_cache_limiter()) {
            'nocache' => ['cache-control' => ['Cache-Control', ['no-store, no-cache, must-revalidate']]],
            'private', 'private_no_expire' => ['cache-control' => ['Cache-Control', ["private, $age"]]],
            'public' => ['cache-control' => ['Cache-Control', ["public, $age"]]],
            default => [],
        };
    }
}
