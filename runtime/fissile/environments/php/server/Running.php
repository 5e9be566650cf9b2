<?php

declare(strict_types=1);

namespace Fissile;

/** The code that runs while its reply is sent, or after. Each piece is a file, as another process is asked about them. */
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

    public function beginBackground(string $name): void
    {
        file_put_contents($this->mark = "$this->folder/background-script-" . getmypid(), $name);
    }

    public function end(): void
    {
        $this->mark && unlink($this->mark);
        $this->mark = null;
    }

    /** @return list<string> */
    public function tokens(): array
    {
        return array_map(fn ($name) => explode('-', $name)[1], $this->marks('running'));
    }

    /** @return list<string> */
    public function background(): array
    {
        return array_values(array_filter(array_map(fn ($name) => @file_get_contents("$this->folder/$name"), $this->marks('background'))));
    }

    /** @return list<string> those whose process is alive */
    private function marks(string $kind): array
    {
        $marks = [];
        foreach (preg_grep("/^$kind-\w+-\d+$/", @scandir($this->folder) ?: []) as $name) {
            posix_kill((int) explode('-', $name)[2], 0) ? $marks[] = $name : @unlink("$this->folder/$name");
        }
        return $marks;
    }
}
