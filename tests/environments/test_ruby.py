import subprocess

import pytest

from tests.support.environments import build, load_error, server_command, serving, write

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("code", "entry_point", "status"),
    [
        (b"\xef\xbb\xbfdef handler\r\n  'ok'\r\nend\r\n", "", 200),
        ("def hi(context) = [201, { 'x-a' => 'b' }, %w[o k]]", "hi", 201),
        ("def handler = Rack::Response.new(['ok'], 202).finish", "", 202),
        ({"a.rb": "def hi = word", "lib/b.rb": "def word = 'ok'", "vendor/c.rb": "raise"}, "hi", 200),
        ({"a.rb": "require 'w'; def hi = W", "vendor/bundle/ruby/3.0.0/gems/w-1/lib/w.rb": "W = 'ok'"}, "hi", 200),
        ({"config.ru": "run ->(env) { [203, {}, ['ok']] }"}, "", 203),
        ("App = ->(env) { [203, {}, ['ok']] }", "App", 203),
    ],
)
def test_handlers_and_entry_points(code, entry_point, status):
    with serving("ruby", code, entry_point) as server:
        answer = server.call()
    assert (answer.status, answer.text) == (status, "ok")


def test_route_variables_join_the_parameters():
    code = "def handler(context) = JSON.generate([context.request.params, context.request.path_parameters])"
    headers = {"X-Fission-Params-Userid": "7", "Content-Type": "application/x-www-form-urlencoded"}
    with serving("ruby", code) as server:
        answer = server.call("POST", "/?q=1", b"f=2", headers)
    assert answer.json() == [{"q": "1", "f": "2", "userid": "7"}, {"userid": "7"}]


@pytest.mark.parametrize(
    ("code", "kind", "message", "place"),
    [
        ("1\ndef (", "SyntaxError", "syntax error", ("deployarchive", 2)),
        ({"lib/a.rb": "1\n\nrequire 'absent'"}, "LoadError", "absent", ("lib/a.rb", 3)),
        ("def hi; end", "LoadError", "no method handler", (None, None)),
    ],
)
def test_a_load_error_points_at_the_users_code(code, kind, message, place):
    error = load_error("ruby", code)
    assert (error["type"], (error.get("file"), error.get("line"))) == (kind, place)
    assert message in error["message"]


def test_a_vendored_gem_is_installed_once(tmp_path):
    server_command("ruby")
    specification = """
        Gem::Specification.new('word', '1.0') { |gem| gem.summary = gem.author = 'test'; gem.files = ['lib/word.rb'] }
    """
    gem = write(tmp_path / "gem", {"word.gemspec": specification, "lib/word.rb": "WORD = 'gem'"})
    subprocess.run(["gem", "build", "word.gemspec"], cwd=gem, check=True, capture_output=True)
    for name, logged in [("one", "Installing word 1.0"), ("two", "nothing to install")]:
        files = {
            "Gemfile": b"\xef\xbb\xbfgem 'word'\r\n",
            "vendor/cache/word-1.0.gem": (gem / "word-1.0.gem").read_bytes(),
            "main.rb": f"require 'word'; def handler = WORD + '{name}'",
        }
        assert logged in build("ruby", write(tmp_path / name, files), tmp_path / f"{name}.out", tmp_path / "cache")
        with serving("ruby", tmp_path / f"{name}.out") as server:
            assert server.call().text == f"gem{name}"


def test_a_header_with_an_underscore_is_no_route_variable():
    headers = {"X-Fission-Params-Id": "1", "X_Fission_Params_User": "2", "X-Fission_Params-Role": "3"}
    with serving("ruby", "def handler(context) = context.request.path_parameters.keys.join(',')") as server:
        assert server.call(headers=headers).text == "id"


def test_whatever_a_handler_returns_is_sent_or_fails_at_once_with_the_cause():
    sent = {
        "nil": "",
        "7": "7",
        "StringIO.new('file')": "file",
        "[200, { 'X-A': [1, 2] }, 'text']": "text",
        "Rack::Response.new('made')": "made",
        "[200, {}, Rack::BodyProxy.new(['proxy']) { puts 'closed' }]": "proxy",
    }
    refused = {
        "[1, 2, 3]": "an Array result must be [status, headers, body]",
        "[200, {}, { a: 1 }]": "a Hash cannot be a body",
        "[200, {}, [1]]": "a body must yield Strings, not Integer",
        "[100, {}, []]": "100 cannot be the status",
    }
    with serving("ruby", "def handler(context) = eval(context.request.body.read)") as server:
        for code in [*sent, *refused]:
            answer = server.call("POST", body=code.encode())
            assert (answer.status, answer.text) == (
                200 if code in sent else 500,
                sent.get(code, "Internal Server Error\n"),
            )
            assert refused.get(code, "") in server.log
        assert server.log.count("closed") == 1
