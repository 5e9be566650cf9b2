"""What Bash, Ruby, PHP and Go give a command and an app. Go's plugins are in test_go.py, as they need a build."""

import signal

import pytest

from tests.support.environments import serving, start, write
from tests.support.waiting import wait_for

full = pytest.mark.full
SCRIPTED = ["bash", pytest.param("ruby", marks=full), pytest.param("php", marks=full)]
ALL = [*SCRIPTED, pytest.param("go", marks=full)]
FORWARDED = {
    "Host": "shop.test:8443",
    "X-Forwarded-Host": "shop.test:8443",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-For": "203.0.113.7, 10.0.0.1",
    "X-Forwarded-Prefix": "/shop",
}
CGI = ["SERVER_NAME", "SERVER_PORT", "HTTPS", "REMOTE_ADDR", "SCRIPT_NAME", "PATH_INFO"]


@pytest.mark.parametrize("language", ALL)
def test_a_command_takes_the_servers_place(language):
    tools = {"bash": "", "ruby": "bin/", "php": "vendor/bin/", "go": "bin/"}[language]
    with start(language) as server:
        code = write(server.folder / "code", {"word": "here", f"{tools}tool": "#!/bin/sh\necho tool"})
        (code / tools / "tool").chmod(0o755)
        script = """
            echo "$$ $WHO $(cat word) $(tool)"
            sh -c 'kill -PIPE $$'; echo "pipe $?"
            sh -c 'kill -TERM $$'; echo "term $?"
            ls -l /proc/$$/fd/ 2> /dev/null | grep socket:
            exit 7
        """
        absent = server.control_request("POST", "/exec", {"argv": ["sh"], "filepath": f"{code}/absent"})
        assert (absent.status, "there is no code at" in absent.json()["message"]) == (500, True)
        request = {"argv": ["sh", "-c", script], "variables": {"WHO": "a 'b'"}, "filepath": str(code)}
        assert server.control_request("POST", "/exec", request).json() == {}
        assert server.process.wait(60) == 7, server.log
        assert f"{server.process.pid} a 'b' here tool\n" in server.log
        assert "pipe 141" in server.log and "term 143" in server.log and "socket:" not in server.log
        assert not list(server.folder.glob("*.sock"))


@pytest.mark.parametrize("language", ALL)
def test_a_lambda_style_fails_the_load(language):
    with start(language) as server:
        answer = server.specialize(write(server.folder / "code", "code"), style="lambda")
    assert (answer.status, "lambda is for Python and Node.js" in answer.json()["message"]) == (500, True)


@pytest.mark.parametrize("language", SCRIPTED)
def test_only_an_app_sees_the_client_and_its_mount(language):
    code, script = {
        "bash": ("echo -n " + ",".join(f"${name}" for name in CGI), "/shop"),
        "ruby": (f"def handler(context) = context.env.values_at(*{CGI}).join(',')", "/shop"),
        "php": (f"<?php echo implode(',', array_map(fn ($n) => $_SERVER[$n] ?? '', {CGI}));", "/shop/deployarchive"),
    }[language]
    with serving(language, code, style="app") as server:
        assert server.call(target="/cart?a", headers=FORWARDED).text == f"shop.test,8443,on,203.0.113.7,{script},/cart"
    with serving(language, code) as server:
        seen = server.call(target="/cart?a", headers=FORWARDED).text
    assert "203.0.113.7" not in seen and "/shop" not in seen


@pytest.mark.parametrize("language", SCRIPTED)
def test_relative_paths_are_in_the_codes_folder(language):
    code = {
        "bash": {"main.sh": "cp rates.txt made; cat made"},
        "ruby": {"a.rb": "def handler = File.write('made', File.read('rates.txt')) && File.read('made')"},
        "php": {"a.php": "<?php copy('rates.txt', 'made'); readfile('made');"},
    }[language]
    with serving(language, code | {"rates.txt": "1.08"}) as server:
        assert server.call().text == "1.08"


@pytest.mark.parametrize("language", SCRIPTED)
def test_errors_name_a_lone_file_as_its_author_does(language):
    name, unloadable, failing, place = {
        "bash": ("greet.sh", "echo\nfi", "echo\nabsent", "greet.sh: line 2"),
        "ruby": ("greet.rb", "1\ndef (", "def handler\n  absent\nend", "from greet.rb:2"),
        "php": ("greet.php", "<?php\necho (;", "<?php\nabsent();", "at greet.php:2"),
    }[language]
    with start(language) as server:
        answer = server.specialize(write(server.folder / "deployarchive", unloadable), filename=name)
    assert (answer.json()["file"], answer.json()["line"]) == (name, 2)
    assert "deployarchive" not in answer.text
    with serving(language, failing, filename=name) as server:
        assert server.call().status == 500
        assert place in server.log and "deployarchive" not in server.log


WORKING = {
    "bash": """
        (trap 'echo hook >&2' EXIT; touch ready; until [ -e done ]; do sleep 0.02; done; rm done) > /dev/null &
        echo -n sent
    """,
    "ruby": """
        Thread.new { sleep }
        trap('TERM') { puts 'trapped' }
        at_exit { puts 'hook' }
        def handler
          Thread.new { File.write('ready', ''); sleep 0.02 until File.exist?('done'); File.unlink('done') }
          'sent'
        end
    """,
    "php": """
        <?php
        register_shutdown_function(fn () => error_log('hook'));
        echo 'sent';
        fastcgi_finish_request();
        echo 'late';
        for (touch('ready'); !@unlink('done'); usleep(20000));
    """,
}


@pytest.mark.parametrize("language", SCRIPTED)
def test_work_after_the_response_is_reported_and_its_cut_is_logged(language):
    with serving(language, WORKING[language], style="app", filename="work") as server:

        def background():
            return server.control_request("GET", "/running").json()["background"]

        assert background() == []
        assert server.call().text == "sent"
        (name,) = background()
        assert "work" in name
        (server.folder / "done").touch()
        wait_for(lambda: background() == [])
        (server.folder / "ready").unlink()
        hooks = server.log.count("hook")
        assert server.call().text == "sent"
        wait_for((server.folder / "ready").exists)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert server.log.count(f"background work is cut short: {name}") == 1
        assert server.log.count("hook") == hooks + 1
        assert ("trapped" in server.log) == (language == "ruby")
