<?php

$variable = getenv('PROBE_VARIABLE');

function handler($context)
{
    global $variable;
    $request = $context['request'];
    $value = $request->getHeaderLine('X-Value');
    $context['response']->getBody()->write((string) match ($request->getHeaderLine('X-Probe')) {
        'request' => "{$request->getMethod()} {$request->getRequestTarget()} $value",
        'echo' => $request->getBody()->getContents(),
        'variable' => $variable,
        'log' => $context['logger']->info($value),
        'fail' => throw new RuntimeException($value),
        'shell' => exec('sh ' . escapeshellarg($value)),
    });
}
