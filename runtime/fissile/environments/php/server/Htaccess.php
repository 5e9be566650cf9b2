<?php

declare(strict_types=1);

namespace Fissile;

/** Which files a site's .htaccess files keep from anonymous callers. No other directive is read. */
final class Htaccess
{
    private const RULE = '~^\h*(?:(allow\h+from\h+all|require\h+all\h+granted)|deny\h+from\h+all|require\h+(?!not\b)\w)~im';
    private const FILES = '#<Files(Match|\h+~|)\h+(["\']?)(.+?)\2\h*>(.*?)</Files\w*>#is';
    /** Sections that are about some requests only. */
    private const CONDITIONAL = '~<(If|ElseIf|Else|LimitExcept|Limit(?![^>]*\bGET\b))\b.*?</\1>~is';

    /** As in Apache, a deeper folder outranks its parents, and a section for files outranks every folder. */
    public static function denies(string $root, string $name): bool
    {
        [$folders, $files] = ['', ''];
        foreach (explode('/', rtrim(dirname($name), '/')) as $step) {
            $root .= "$step/";
            $text = is_file("$root.htaccess") ? file_get_contents("$root.htaccess") : '';
            $text = preg_replace(['~^\xEF\xBB\xBF~', '~\r~', '~^\h*#.*~m', self::CONDITIONAL], ['', "\n", '', ''], $text);
            preg_match_all(self::FILES, $text, $sections, PREG_SET_ORDER);
            foreach ($sections as [, $isRegex, , $pattern, $rules]) {
                // A pattern that cannot be read counts as a match.
                $matches = $isRegex ? @preg_match("\1$pattern\1", basename($name)) !== 0 : fnmatch($pattern, basename($name));
                $files .= $matches ? "$rules\n" : '';
            }
            $folders .= preg_replace(self::FILES, '', $text) . "\n";
        }
        return preg_match_all(self::RULE, $folders . $files, $rules) && end($rules[1]) === '';
    }
}
