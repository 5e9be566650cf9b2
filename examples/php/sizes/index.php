<?php

use Example\Commas;

function handler(array $context): void
{
    $bytes = (int) ($context['request']->getQueryParams()['bytes'] ?? 0);
    $context['logger']->info('formatting', ['bytes' => $bytes]);
    $context['response']->getBody()->write(Commas::format($bytes) . " bytes\n");
}
