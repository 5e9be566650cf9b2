<?php
// The PHP environment's server. This process only accepts; each connection gets a process of its own.
//
// No function's code ever runs here, so a fatal error or `exit` costs one connection at most, and no two
// processes share a database connection that the code opened as it loaded. The request is kept in a file, for
// whichever process takes the next call.
//
// This is PHP's command line, where a handler can stay loaded and code can fork. web.php adds what a web server would.

declare(strict_types=1);

namespace Fissile;

const REPLACED = 'header,header_remove,header_register_callback,headers_list,headers_sent,http_response_code,setcookie,'
    . 'setrawcookie,is_uploaded_file,move_uploaded_file,ob_get_level,filter_has_var,filter_input,filter_input_array';
const SHUTDOWN_SECONDS = 5;

if (function_exists('header')) { // Only a flag can turn a function off.
    pcntl_exec(PHP_BINARY, ['-d', 'disable_functions="' . REPLACED . ',' . ini_get('disable_functions') . '"', __FILE__]);
    exit(1);
}

foreach (['Connection', 'Code', 'Command', 'Context', 'Form', 'Head', 'Htaccess', 'Running', 'Script', 'Session', 'Site', 'web'] as $name) {
    require __DIR__ . "/$name.php";
}
unset($name);

/** @return resource */
function listen(string $address)
{
    $mask = umask(0); // The agent may be another user; the folder decides who gets this far.
    $options = stream_context_create(['socket' => ['backlog' => 4096, 'tcp_nodelay' => true]]);
    $listener = stream_socket_server($address, $code, $message, context: $options) ?: exit(1);
    umask($mask);
    return $listener;
}

/** @return resource */
function listenAt(string $path)
{
    @unlink($path);
    return listen("unix://$path");
}

/** Waits for the other processes to run their shutdown functions, as a container ends with this one. */
function stop(Running $running): never
{
    foreach ($running->background() as $name) {
        error_log("the worker is stopping, so background work is cut short: $name");
    }
    pcntl_signal(SIGTERM, SIG_IGN);
    $deadline = posix_kill(-getmypid(), SIGTERM) ? microtime(true) + SHUTDOWN_SECONDS : 0;
    while ((pcntl_wait($status, WNOHANG) >= 0 || $running->background()) && microtime(true) < $deadline) {
        usleep(5000);
    }
    exit(0);
}

function main(): never
{
    ini_set('display_errors', '0');
    ini_set('log_errors', '1');
    ini_set('error_log', '');
    ini_set('default_socket_timeout', '-1');

    $folder = getenv('FISSILE_SOCKET_DIR');
    $server = getmypid();
    $scratch = sys_get_temp_dir() . '/fissile-' . bin2hex(random_bytes(8));
    mkdir($scratch, 0700);
    // The usual folder is read-only in an image, and on a machine it is every function's.
    if (ini_get('session.save_handler') === 'files') {
        ini_set('session.save_path', $scratch);
        ini_set('session.gc_probability', '1');
    }
    $state = $folder ?: $scratch;
    @unlink("$state/specialize.json");

    $next = null; // What ends the loop. It cannot run in a signal's handler, where all signals are blocked.
    pcntl_async_signals(true);
    pcntl_signal(SIGCHLD, SIG_IGN);
    foreach ([SIGTERM, SIGINT] as $signal) {
        pcntl_signal($signal, function () use (&$next, $state) {
            $next = fn () => stop(new Running($state));
        }, restart_syscalls: false);
    }
    pcntl_signal(SIGUSR1, function () use (&$next, $state, $scratch) {
        $next ??= is_file("$state/exec.json") ? fn () => Command::run($state, $scratch) : null;
    }, restart_syscalls: false);

    $listeners = $folder
        ? [Session::CALLS => listenAt("$folder/call.sock"), Session::CONTROL => listenAt("$folder/control.sock")]
        : [Session::LIKE_FISSION => listen('tcp://0.0.0.0:' . (getenv('PORT') ?: 8888))];
    while (!$next) {
        [$ready, $none] = [$listeners, null];
        // An endless wait would miss a signal that came just before it.
        if (!@stream_select($ready, $none, $none, 1)) {
            continue;
        }
        foreach ($ready as $role => $listener) {
            $socket = @stream_socket_accept($listener, 0);
            if ($socket && pcntl_fork() === 0) {
                array_map(fclose(...), $listeners);
                array_map(fn ($signal) => pcntl_signal($signal, SIG_DFL), [SIGCHLD, SIGTERM, SIGINT, SIGUSR1]);
                (new Session(new Connection($socket), $role, $state, $server))->run();
            }
            $socket && fclose($socket);
        }
    }
    array_map(fclose(...), $listeners);
    $next();
}

main();
