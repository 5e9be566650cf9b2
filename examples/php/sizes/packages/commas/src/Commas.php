<?php

namespace Example;

final class Commas
{
    public static function format(int $number): string
    {
        return number_format($number);
    }
}
