<?php
// What an app's scripts have besides web.php, as they do under PHP-FPM.

function fastcgi_finish_request(): bool
{
    return Fissile\Script::$current->finish();
}
