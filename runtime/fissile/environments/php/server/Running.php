<?php

declare(strict_types=1);

namespace Fissile;

/** The calls whose code runs while their reply is sent. Each is a file, as another process is asked about them. */
final class Running
{
    private ?string $mark = null;

    public function __construct(private readonly string $folder)
    {
    }

    public function begin(string $token): void
    {
        touch($this->mark = "$this->folder/running-$token-" . getmypid());
    }

    public function end(): void
    {
        $this->mark && unlink($this->mark);
        $this->mark = null;
    }

    /** @return list<string> */
    public function tokens(): array
    {
        $tokens = [];
        foreach (preg_grep('/^running-\w+-\d+$/', scandir($this->folder)) as $name) {
            [, $token, $process] = explode('-', $name);
            posix_kill((int) $process, 0) ? $tokens[] = $token : @unlink("$this->folder/$name");
        }
        return $tokens;
    }
}
