<?php

declare(strict_types=1);

namespace Fissile;

/** The program that takes this server's place. A connection's process is asked for it, and the first process runs it. */
final class Command
{
    /** `php -S` takes one call at a time unless it is told otherwise. */
    private const DEFAULTS = ['PHP_CLI_SERVER_WORKERS' => '8'];

    /** @param string $scratch a folder that the command may keep */
    public static function run(string $state, string $scratch): never
    {
        $spec = json_decode(file_get_contents("$state/exec.json"), true);
        array_map(fn ($name) => @unlink("$state/$name"), ['exec.json', 'control.sock', 'call.sock']);
        pcntl_signal(SIGTERM, SIG_IGN);
        posix_kill(-getmypid(), SIGTERM); // The connections' processes.
        array_map(fn ($signal) => pcntl_signal($signal, SIG_DFL), [SIGCHLD, SIGTERM, SIGINT, SIGPIPE, SIGUSR1]);

        Code::enter($spec['filepath']);
        $variables = ($spec['variables'] ?? []) + getenv() + self::DEFAULTS;
        $variables['PATH'] = implode(':', [getcwd() . '/vendor/bin', $variables['PATH'] ?? '/usr/bin:/bin', dirname(PHP_BINARY)]);
        // The usual folder for sessions is read-only in an image. An empty entry stands for PHP's own list.
        $sessions = ini_get('session.save_handler') === 'files' ? "session.save_path=\"$scratch\"\nsession.gc_probability=1\n" : '';
        file_put_contents("$scratch/fissile.ini", "{$sessions}variables_order=EGPCS\ndisplay_errors=0\nlog_errors=1\n");
        $variables['PHP_INI_SCAN_DIR'] = ":$scratch" . (isset($variables['PHP_INI_SCAN_DIR']) ? ":{$variables['PHP_INI_SCAN_DIR']}" : '');
        pcntl_exec('/usr/bin/env', $spec['argv'], $variables);
        exit(127);
    }
}
