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
    private static ?Logger $logger = null;

    public static function setSuperglobals(Request $request): void
    {
        $query = explode('?', $request->target, 2)[1] ?? '';
        $_SERVER = [
            'REQUEST_METHOD' => $request->method,
            'REQUEST_URI' => $request->target,
            'QUERY_STRING' => $query,
            'SERVER_PROTOCOL' => 'HTTP/1.1',
            'REMOTE_ADDR' => '127.0.0.1',
            'REQUEST_TIME' => time(),
            'REQUEST_TIME_FLOAT' => microtime(true),
        ] + $_ENV;
        foreach ($request->headers as $name => $values) {
            // `Proxy` would become HTTP_PROXY, and steer the function's own requests. A name with an underscore
            // would pass for its twin with hyphens, which the router vouches for.
            $name = strtoupper((string) $name);
            if ($name !== 'PROXY' && !str_contains($name, '_')) {
                $prefix = in_array($name, ['CONTENT-TYPE', 'CONTENT-LENGTH']) ? '' : 'HTTP_';
                $_SERVER[$prefix . strtr($name, '-', '_')] ??= implode($name === 'COOKIE' ? '; ' : ', ', $values);
            }
        }
        if (($_SERVER['HTTP_X_FORWARDED_PROTO'] ?? '') === 'https') {
            $_SERVER['HTTPS'] = 'on';
        }
        parse_str($query, $_GET);
        parse_str(preg_replace('/;\s*/', '&', strtr($_SERVER['HTTP_COOKIE'] ?? '', ['&' => '%26', '+' => '%2B'])), $_COOKIE);
        $_POST = [];
        Form::parse($_SERVER['CONTENT_TYPE'] ?? '', $request->body);
        rewind($request->body);
        $_REQUEST = $_POST + $_GET;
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
