<?php

declare(strict_types=1);

namespace Fissile;

use GuzzleHttp\Psr7\Response;
use GuzzleHttp\Psr7\ServerRequest;
use Monolog\Handler\StreamHandler;
use Monolog\Logger;

/** What a function sees of a call: PHP's superglobals, and for a handler PSR-7 messages and a Monolog logger. */
final class Context
{
    /** @var array<string, string> */
    public static array $headers = [];
    /** @var array<int, array<mixed>> the superglobals as they came, by the constants of `filter_input()` */
    public static array $input = [];

    private static ?Logger $logger = null;
    /** @var ?resource */
    private static $rawBody = null;

    /**
     * Replaces all that an earlier call was given. Throws BadForm.
     *
     * @param array<string, string> $overrides entries of `$_SERVER`
     */
    public static function begin(Request $request, string $file, array $overrides): void
    {
        Head::reset();
        self::setServer($request, $file);
        $_SERVER = $overrides + $_SERVER;
        parse_str($_SERVER['QUERY_STRING'], $_GET);
        $_COOKIE = self::cookies($_SERVER['HTTP_COOKIE'] ?? '');
        Form::parse($_SERVER['CONTENT_TYPE'] ?? '', $request->body);
        rewind($request->body);
        $_REQUEST = array_replace_recursive($_GET, $_POST);
        self::$input = [INPUT_GET => $_GET, INPUT_POST => $_POST, INPUT_COOKIE => $_COOKIE, INPUT_SERVER => $_SERVER, INPUT_ENV => $_ENV];
    }

    /** PHP keeps what php://input reads in a temporary stream, which it makes at the first use. This fills that one. */
    public static function setRawBody(Request $request): void
    {
        if (!is_resource(self::$rawBody)) {
            $before = get_resources('stream');
            fclose(fopen('php://input', 'rb'));
            self::$rawBody = current(array_filter(
                array_diff_key(get_resources('stream'), $before),
                fn ($stream) => stream_get_meta_data($stream)['stream_type'] === 'TEMP',
            ));
        }
        ftruncate(self::$rawBody, 0);
        rewind(self::$rawBody);
        if (stream_copy_to_stream($request->body, self::$rawBody) !== fstat($request->body)['size']) {
            throw new \RuntimeException('the body cannot be stored');
        }
        rewind($request->body);
    }

    /**
     * What an app finds in `$_SERVER` besides, from the headers that the router vouches for.
     *
     * @return array<string, string>
     */
    public static function forwarded(Request $request, string $root, string $file, string $pathInfo, bool $mountsUri): array
    {
        $headers = array_change_key_case($request->headers);
        $prefix = $headers['x-forwarded-prefix'][0] ?? '';
        $script = rawurldecode($prefix) . substr($file, strlen($root));
        return [
            'REMOTE_ADDR' => trim(explode(',', $headers['x-forwarded-for'][0] ?? '127.0.0.1')[0]),
            'REQUEST_SCHEME' => ($headers['x-forwarded-proto'][0] ?? '') === 'https' ? 'https' : 'http',
            'REQUEST_URI' => ($mountsUri ? $prefix : '') . $request->target,
            'DOCUMENT_ROOT' => $root,
            'SCRIPT_NAME' => $script,
            'PHP_SELF' => $script . $pathInfo,
        ] + ($pathInfo === '' ? [] : ['PATH_INFO' => $pathInfo]);
    }

    private static function setServer(Request $request, string $file): void
    {
        $query = explode('?', $request->target, 2)[1] ?? '';
        $_SERVER = [
            'REQUEST_METHOD' => $request->method,
            'REQUEST_URI' => $request->target,
            'QUERY_STRING' => $query,
            'SERVER_PROTOCOL' => 'HTTP/1.1',
            'REMOTE_ADDR' => '127.0.0.1',
            'SCRIPT_FILENAME' => $file,
            'SCRIPT_NAME' => '/' . basename($file),
            'PHP_SELF' => '/' . basename($file),
            'DOCUMENT_ROOT' => dirname($file),
            'REQUEST_TIME' => time(),
            'REQUEST_TIME_FLOAT' => microtime(true),
        ] + $_ENV;
        self::$headers = [];
        foreach ($request->headers as $name => $values) {
            $value = self::$headers[$name] = implode(strcasecmp((string) $name, 'Cookie') ? ', ' : '; ', $values);
            // `Proxy` would become HTTP_PROXY, and steer the function's own requests. A name with an underscore
            // would spoof the same name with hyphens, which the router vouches for.
            $name = strtoupper((string) $name);
            if ($name !== 'PROXY' && !str_contains($name, '_')) {
                $prefix = in_array($name, ['CONTENT-TYPE', 'CONTENT-LENGTH']) ? '' : 'HTTP_';
                $_SERVER[$prefix . strtr($name, '-', '_')] ??= $value;
            }
        }
        if (($_SERVER['HTTP_X_FORWARDED_PROTO'] ?? '') === 'https') {
            $_SERVER['HTTPS'] = 'on';
        }
        $host = parse_url('//' . ($_SERVER['HTTP_HOST'] ?? ''));
        $_SERVER['SERVER_NAME'] ??= $host['host'] ?? 'localhost';
        $_SERVER['SERVER_PORT'] ??= (string) ($host['port'] ?? (isset($_SERVER['HTTPS']) ? 443 : 80));
        $login = preg_match('/^Basic +(\S+)/i', $_SERVER['HTTP_AUTHORIZATION'] ?? '', $match) ? base64_decode($match[1]) : '';
        if (str_contains($login, ':')) {
            [$_SERVER['PHP_AUTH_USER'], $_SERVER['PHP_AUTH_PW']] = explode(':', $login, 2);
        }
    }

    /** @return array<mixed> */
    private static function cookies(string $header): array
    {
        $pairs = [];
        foreach (preg_split('/;\s*/', strtr($header, ['&' => '%26', '+' => '%2B'])) as $pair) {
            // Of two with one name, a browser sends the more specific first.
            $pairs[str_contains($pair, '[]=') ? $pair : explode('=', $pair)[0]] ??= $pair;
        }
        parse_str(implode('&', $pairs), $cookies);
        return $cookies;
    }

    /** @return array{request: ServerRequest, response: Response, logger: Logger} */
    public static function make(Request $request): array
    {
        self::$logger ??= self::loadLibraries();
        $url = (isset($_SERVER['HTTPS']) ? 'https://' : 'http://') . ($_SERVER['HTTP_HOST'] ?? 'localhost') . $request->target;
        $message = (new ServerRequest($request->method, $url, $request->headers, $request->body, '1.1', $_SERVER))
            ->withQueryParams($_GET)
            ->withCookieParams($_COOKIE)
            ->withParsedBody($_POST ?: null)
            ->withUploadedFiles(Form::uploads());
        return ['request' => $message, 'response' => new Response(), 'logger' => self::$logger];
    }

    /** The function's own copies come first, then those on PHP's include path. */
    private static function loadLibraries(): Logger
    {
        foreach ([ServerRequest::class => 'GuzzleHttp/Psr7', Logger::class => 'Monolog'] as $class => $folder) {
            if (!class_exists($class) && stream_resolve_include_path("$folder/autoload.php")) {
                require_once "$folder/autoload.php";
            }
            if (!class_exists($class)) {
                throw new LoadError(
                    'handlers need PSR-7 and Monolog: run `apt install php-guzzlehttp-psr7 php-monolog`, or '
                    . "require guzzlehttp/psr7 and monolog/monolog in the function's composer.json"
                );
            }
        }
        return new Logger('Function', [new StreamHandler(STDOUT)]);
    }
}
