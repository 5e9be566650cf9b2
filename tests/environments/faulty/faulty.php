<?php

use GuzzleHttp\Psr7\FnStream;
use GuzzleHttp\Psr7\PumpStream;
use GuzzleHttp\Psr7\Utils;

function sized(int $size, string $text)
{
    return FnStream::decorate(Utils::streamFor($text), ['getSize' => fn () => $size]);
}

function forked(Closure $inChild)
{
    if (!($child = pcntl_fork())) {
        return $inChild();
    }
    pcntl_waitpid($child, $status);
    return 'child: ' . (pcntl_wifsignaled($status) ? 'TERM' : pcntl_wexitstatus($status));
}

function handler($context)
{
    static $kept = [];
    $turn = 0;
    if ($_GET['do'] === 'ok') {
        $context['logger']->info('logged ' . ($_GET['word'] ?? ''));
        fclose(fopen(__FILE__, 'r'));
    } elseif ($_GET['do'] === 'leak') {
        posix_setrlimit(POSIX_RLIMIT_NOFILE, 128, 128);
        while ($kept[] = @fopen(__FILE__, 'r') ?: throw new Exception('none left'));
    }
    return $context['response']->withBody(Utils::streamFor(match ($_GET['do']) {
        'ok' => 'ok' . $context['request']->getHeaderLine('Fissile-Agent'),
        'exact' => sized(4, 'abcd'),
        'long' => sized(2, "abHTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong"),
        'longer' => sized(3, 'abcd'),
        'short' => sized(5, 'abcd'),
        'raise' => new PumpStream(function () use (&$turn) {
            return $turn++ ? throw new Exception('after the head') : str_repeat('a', 65536);
        }),
        'close' => fclose(STDOUT) ? 'closed' : '',
        'fork' => forked(fn () => exit(3)),
        'fork-return' => forked(fn () => 'from the child'),
        'fork-raise' => forked(fn () => throw new Exception('from the child')),
        'fork-term' => forked(fn () => posix_kill(getmypid(), SIGTERM)),
        'block' => new PumpStream(function () use (&$turn) {
            while ($turn && !file_exists($_GET['until'])) {
                usleep(10000);
            }
            return $turn++ < 2 ? str_repeat('a', 65536) : false;
        }),
    }));
}
