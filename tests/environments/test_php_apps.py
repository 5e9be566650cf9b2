"""Front controllers with their static files, and the packages that they lock."""

import json
import signal
import subprocess
from contextlib import closing

import pytest

from fissile.environments.conformance.server import Client
from tests.support.environments import build, server_command, serving, write

pytestmark = pytest.mark.full

FRONT = "<?php echo 'front';"
PRIVATE = [".env", ".git/config", "css/.hidden.css", "old.php.bak", "page.phtml", "db.inc", "LOUD.PHP"]
OUTSIDE = ["composer.json", "config.ini", "data.sqlite", "notes.txt", "vendor/autoload.php", "vendor/a/b.css"]


@pytest.mark.parametrize("root", ["", "public/"])
def test_static_files_are_served_and_nothing_private_is(tmp_path, root):
    public = {"index.php": FRONT, "css/a b.css": "p {}", "robots.txt": "none", ".well-known/security.txt": "write"}
    public |= {"about.php": "<?php echo 'about', $_SERVER['PATH_INFO'] ?? '';", "docs/index.html": "docs"}
    files = {root + name: text for name, text in (public | dict.fromkeys(PRIVATE, "secret")).items()}
    code = write(tmp_path / "code", files | dict.fromkeys(OUTSIDE, "secret"))
    links = {"env.css": code / root / ".env", "index.css": code / root / "index.php", "out.css": tmp_path / "out.css"}
    (tmp_path / "out.css").write_text("secret")
    for name, target in links.items():
        (code / root / name).symlink_to(target)
    served = {"/": "front", "/cart/7": "front", "/about.php": "about", "/about.php/us?a": "about/us", "/docs/": "docs"}
    served |= {"/css/a%20b.css?v=1": "p {}", "/robots.txt": "none", "/.well-known/security.txt": "write"}
    hidden = [*PRIVATE, *OUTSIDE, *links, "css/", "../config.ini", "css/%2e%2e/%2eenv", "index.php%00.css"]
    hidden += ["/vendor/autoload.php", ".well-known/../.env", "css/a%20b.css/x.php"]
    with serving("php", code, style="app") as server:
        assert {path: server.call(target=path).text for path in served} == served
        assert [name for name in hidden if server.call(target=f"/{name}").text != "front"] == []
        assert server.call(target="/docs?a").headers["Location"] == "./docs/?a"
        whole = server.call(target="/css/a%20b.css")
        assert whole.headers["Content-Type"] == "text/css; charset=UTF-8"
        assert server.call(target="/css/a%20b.css", headers={"If-None-Match": whole.headers["ETag"]}).status == 304
        part = server.call(target="/css/a%20b.css", headers={"Range": "bytes=2-"})
        assert (part.status, part.text, part.headers["Content-Range"]) == (206, "{}", "bytes 2-3/4")
        assert server.call("POST", "/robots.txt").status == 405


def test_what_a_web_server_would_keep_from_callers_is_neither_sent_nor_run():
    rules = {
        ".htaccess": """
            # Deny from all
            <Limit PUT DELETE>
              Deny from all
            </Limit>
            <FilesMatch "^draft|\\.inc\\.php$">
              Require all denied
            </FilesMatch>
            <Files setup.php>
              Require local
            </Files>
        """,
        "data/.htaccess": "\ufeffdeny from all\r\n<Files *.css>\r\nAllow from all\r\n</Files>\r\n",
        "data/open/.htaccess": "Require all granted",
        "admin/.htaccess": "AuthType Basic\nRequire valid-user",
    }
    sent = ["a.pdf", "page.php", "data/a.css", "data/open/a.pdf"]
    denied = ["draft.html", "db.inc.php", "setup.php", "data/a.pdf", "data/old/a.pdf", "admin/index.php"]
    console = {"cron.php": "<?php PHP_SAPI === 'cli' or exit; echo 'ran';", "tool.php": "#!/usr/bin/php\nran"}
    with serving(
        "php", {"index.php": FRONT} | rules | console | dict.fromkeys(sent + denied, "own"), style="app"
    ) as server:
        assert [name for name in [*sent, *denied, *console] if server.call(target=f"/{name}").text != "front"] == sent


def test_a_script_that_is_no_app_answers_every_path():
    with serving("php", {"index.php": FRONT, "a.css": "p {}"}) as server:
        assert server.call(target="/a.css").text == "front"


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        ({}, "/cart?a"),
        ({"src/Links.php": "<?php $base = dirname($_SERVER['SCRIPT_NAME']);"}, "/cart?a"),
        ({"a.php": "<?php substr($_SERVER['REQUEST_URI'], strlen(dirname($_SERVER['SCRIPT_NAME'])));"}, "/shop/cart?a"),
        ({"vendor/symfony/http-kernel/Kernel.php": ""}, "/shop/cart?a"),
    ],
)
def test_the_request_uri_has_the_mount_path_for_code_that_takes_it_off(files, seen):
    code = {"public/index.php": "<?php require '../uri.php';", "uri.php": "<?php echo $_SERVER['REQUEST_URI'];"}
    with serving("php", code | files, style="app") as server:
        assert server.call(target="/cart?a", headers={"X-Forwarded-Prefix": "/shop"}).text == seen


def test_a_loaded_handler_runs_its_hooks_when_the_worker_stops():
    code = """
        <?php
        pcntl_signal(SIGTERM, fn () => error_log('trapped'));
        function handler() { register_shutdown_function(fn () => error_log('hook')); }
    """
    with serving("php", code) as server, closing(Client(server.calls)) as client:
        assert client.ask("GET", "/", None, {}).status == 200
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert server.log.split() == ["trapped", "hook"]


@pytest.mark.long
def test_the_lock_decides_and_a_stale_one_fails(tmp_path):
    server_command("php")
    manifest = {
        "repositories": [{"type": "path", "url": "word"}, {"packagist": False}],
        "require": {"example/word": "*"},
        "scripts": {"post-install-cmd": "touch installed"},
    }
    files = {"composer.json": json.dumps(manifest), "word/composer.json": '{"name": "example/word", "version": "1.0"}'}
    source, targets = write(tmp_path / "source", files), (tmp_path / str(number) for number in range(9))
    subprocess.run(["composer", "update", "-qn", "--no-install", "--no-audit"], cwd=source, check=True, timeout=120)

    def installs(**variables):
        log = build("php", source, target := next(targets), tmp_path / "cache", **variables)
        assert (target / "installed").exists() and (target / "vendor/example/word").exists()
        return "installing the dependencies" in log

    assert [installs(), installs(), installs(FISSILE_BUILD_FRESH="1")] == [True, False, True]
    lock = source / "composer.lock"
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n"))
    assert installs()
    write(source, {"composer.json": json.dumps(manifest | {"require": {"example/word": "^1.0"}})})
    assert "composer.lock does not match" in build("php", source, next(targets), succeeds=False)
