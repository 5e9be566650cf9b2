"""A PHP front controller in public/, with Composer's autoloader, a session and static files."""

import json
import subprocess

from tests.support.environments import server_command, write

LANGUAGE = "php"

MANIFEST = {"repositories": [{"packagist": False}], "autoload": {"psr-4": {"App\\": "src/"}}}
FILES = {
    "composer.json": json.dumps(MANIFEST),
    "public/index.php": """
        <?php
        require '../vendor/autoload.php';
        session_start();
        switch (parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH)) {
            case '/':
                echo App\\Page::home($_SESSION['guest'] ?? 'stranger');
                break;
            case '/sign':
                $_SESSION['guest'] = $_POST['name'];
                header('Location: /', true, 303);
                break;
            default:
                http_response_code(404);
        }
    """,
    "src/Page.php": """
        <?php
        namespace App;

        class Page
        {
            public static function home(string $guest): string
            {
                $site = (empty($_SERVER['HTTPS']) ? 'http' : 'https') . "://{$_SERVER['HTTP_HOST']}";
                return '<!doctype html><link rel="stylesheet" href="/css/site.css">'
                    . '<h1>Hello, ' . htmlspecialchars("$guest, at $site") . '</h1>'
                    . '<form method="post" action="/sign"><input name="name"></form>';
            }
        }
    """,
    "public/css/site.css": "h1 { color: teal }",
    "public/.htaccess": "private",
}


def create(folder):
    server_command("php")
    project = write(folder / "register", FILES)
    subprocess.run(["composer", "update", "-qn", "--no-install", "--no-audit"], cwd=project, check=True, timeout=120)
    return project


def check(browser, url):
    page = browser.open(url)
    assert f"Hello, stranger, at {'/'.join(url.split('/')[:3])}<" in page.text
    assert any("teal" in found.text for found in browser.crawl(page).values())
    assert "Hello, Ada" in browser.submit(page, name="Ada").text
    for private in (".htaccess", "composer.json", "src/Page.php"):
        assert browser.client.get(f"{url}/{private}").status_code == 404
