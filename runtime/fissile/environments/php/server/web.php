<?php
// The functions that work only under a web server. main.php turns PHP's own off, so that these can take their names.
// Their scalars are nullable, as PHP's own take null for an empty value.

use Fissile\Context;
use Fissile\Form;
use Fissile\Head;

function header(?string $header, ?bool $replace = true, ?int $response_code = 0): void
{
    Head::add((string) $header, (bool) $replace);
    http_response_code($response_code);
}

function header_remove(?string $name = null): void
{
    Head::remove($name);
}

function header_register_callback(callable $callback): bool
{
    Head::$callback = $callback(...);
    return true;
}

function headers_list(): array
{
    $lines = [];
    foreach (Head::headers() as $name => $values) {
        array_push($lines, ...array_map(fn ($value) => "$name: $value", $values));
    }
    return $lines;
}

/** Nothing is sent before the code has ended. */
function headers_sent(&$filename = null, &$line = null): bool
{
    [$filename, $line] = ['', 0];
    return false;
}

function http_response_code(?int $response_code = 0): int
{
    [$previous, Head::$status] = [Head::$status, $response_code ?: Head::$status];
    return $previous;
}

function setcookie(
    string $name,
    ?string $value = '',
    array|int|null $expires_or_options = 0,
    ?string $path = '',
    ?string $domain = '',
    ?bool $secure = false,
    ?bool $httponly = false,
): bool {
    return setrawcookie($name, rawurlencode((string) $value), $expires_or_options, $path, $domain, $secure, $httponly);
}

function setrawcookie(
    string $name,
    ?string $value = '',
    array|int|null $expires_or_options = 0,
    ?string $path = '',
    ?string $domain = '',
    ?bool $secure = false,
    ?bool $httponly = false,
): bool {
    $expires = $expires_or_options;
    $options = is_array($expires) ? $expires : compact('expires', 'path', 'domain', 'secure', 'httponly');
    Head::add('Set-Cookie: ' . Head::cookie($name, (string) $value, $options), false);
    return true;
}

function getallheaders(): array
{
    return Context::$headers;
}

function apache_request_headers(): array
{
    return Context::$headers;
}

function is_uploaded_file(?string $filename): bool
{
    return Form::isUpload((string) $filename);
}

function move_uploaded_file(?string $from, ?string $to): bool
{
    return is_uploaded_file($from) && rename($from, (string) $to) && chmod($to, 0666 & ~umask());
}

/** Leaves out the buffer that takes the code's output. It cannot be ended, and loops end buffers until this is 0. */
function ob_get_level(): int
{
    return max(0, count(ob_list_handlers()) - 1);
}

if (extension_loaded('filter')) {
    function filter_has_var(int $input_type, string $var_name): bool
    {
        return isset(Context::$input[$input_type][$var_name]);
    }

    function filter_input(int $type, string $var_name, int $filter = FILTER_DEFAULT, array|int $options = 0): mixed
    {
        if (filter_has_var($type, $var_name)) {
            return filter_var(Context::$input[$type][$var_name], $filter, $options);
        }
        $flags = is_array($options) ? $options['flags'] ?? 0 : $options;
        return $options['options']['default'] ?? ($flags & FILTER_NULL_ON_FAILURE ? false : null);
    }

    function filter_input_array(int $type, array|int $options = FILTER_DEFAULT, bool $add_empty = true): array|false|null
    {
        return empty(Context::$input[$type]) ? null : filter_var_array(Context::$input[$type], $options, $add_empty);
    }
}
