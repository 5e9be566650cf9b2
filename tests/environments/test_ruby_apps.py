"""Rack apps, and the gems that they lock."""

import signal
import socket

import httpx
import pytest

from tests.harness import install
from tests.support import gems
from tests.support.environments import build, load_error, serving, start, write
from tests.support.waiting import wait_for

pytestmark = pytest.mark.full

ROUTE = "get('/') { [url('/cart'), request.ip, settings.environment].join(' ') }"
CLASSIC = f"require 'sinatra'\n{ROUTE}"
MODULAR = f"require 'sinatra/base'\nclass Shop < Sinatra::Base\n{ROUTE}\nrun! if app_file == $0\nend"


@pytest.mark.parametrize(
    ("code", "entry_point"),
    [
        (CLASSIC, ""),
        ({"app.rb": MODULAR, "script.rb": "raise"}, "app.rb"),
        ({"app.rb": CLASSIC, "config.ru": "require './app'\nrun Sinatra::Application"}, ""),
    ],
    ids=["classic", "modular", "rackup"],
)
def test_sinatra_runs_in_production_and_knows_its_address(code, entry_point):
    install.require("tilt")
    headers = {"Host": "shop.test:8443", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/shop"}
    with serving("ruby", code, entry_point, style="app") as server:
        answer = server.call(headers=headers | {"X-Forwarded-For": "203.0.113.7"})
        assert answer.text == "https://shop.test:8443/shop/cart 203.0.113.7 production"
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0


def test_what_cannot_be_called_fails_the_load():
    install.require("tilt")
    assert (
        "several apps (Other, Shop)" in load_error("ruby", f"{MODULAR}\n{MODULAR.replace('Shop', 'Other')}")["message"]
    )
    assert "no method handler" in load_error("ruby", "require 'sinatra'")["message"]
    assert "App is not a Rack application" in load_error("ruby", "App = 1", "App")["message"]


def test_a_gemfiles_pins_are_its_own_and_never_the_servers(tmp_path):
    files = {
        "Gemfile": "ruby '2.7.1'\r\ngem 'puma', '99.0'\ngem 'nio4r', require: 'nio'\ngem 'rack'\ngem 'json', '99.0'",
        "config.ru": """
            require 'bundler'
            Bundler.require
            run ->(env) { [200, {}, [JSON::VERSION, Rack::Request.instance_method(:ip).source_location[0]]] }
        """,
    }
    source = write(tmp_path / "source", files)
    gems.cache_installed(source, "rack")
    gems.cache_own(source, "puma", "99.0", "raise 'not this Puma'")
    gems.cache_own(source, "nio4r", "99.0", "")
    gems.cache_own(source, "json", "99.0", "module JSON; VERSION = '99.0'; end")
    assert "(the Gemfile has `ruby '2.7.1'`)" in build("ruby", source, tmp_path / "deploy")
    with serving("ruby", tmp_path / "deploy", style="app") as server:
        assert server.call().text.startswith(f"99.0{tmp_path}/deploy/vendor/bundle/"), server.log
        assert server.control_request("GET", "/running").json() == {"calls": [], "background": []}


@pytest.mark.long
@pytest.mark.parametrize("command", ["bundle exec puma", "puma"])
def test_a_command_finds_bundler_and_the_gems_executables(tmp_path, command):
    files = {
        "Gemfile": "gem 'puma'\ngem 'rack'\ngroup(:test) { gem 'word' }",
        "config.ru": "run ->(env) { [200, {}, [ENV['RACK_ENV'], Gem.loaded_specs['puma'].full_gem_path]] }",
    }
    source = write(tmp_path / "source", files)
    gems.cache_installed(source, "puma", "rack")
    gems.cache_own(source, "word", "1.0", "")
    build("ruby", source, tmp_path / "built")
    code = (tmp_path / "built").rename(tmp_path / "moved")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with start("ruby") as server:
        argv = ["/bin/sh", "-c", f"{command} -b tcp://127.0.0.1:{port}"]
        assert server.control_request("POST", "/exec", {"argv": argv, "filepath": str(code)}).status == 200
        wait_for(lambda: "Ctrl-C" in server.log or server.process.poll() is not None)
        assert server.process.poll() is None, server.log
        assert httpx.get(f"http://127.0.0.1:{port}", trust_env=False).text.startswith(f"production{code}/vendor/")


@pytest.mark.long
def test_the_lock_decides_and_a_stale_one_fails(tmp_path):
    source = write(tmp_path / "source", {"Gemfile": "gem 'word'", "main.rb": "require 'word'; def handler = WORD"})
    gems.cache_own(source, "word", "1.0", "WORD = 'one'")
    gems.lock(source)
    gems.cache_own(source, "word", "2.0", "WORD = 'two'")
    lock, targets = (source / "Gemfile.lock").read_text(), (tmp_path / str(number) for number in range(20))

    def built(text, **variables):
        (source / "Gemfile.lock").write_bytes(text.encode())
        log = build("ruby", source, target := next(targets), tmp_path / "cache", **variables)
        with serving("ruby", target) as server:
            return server.call().text, "nothing to install" not in log

    assert [built(lock), built(lock)] == [("one", True), ("one", False)]
    assert built(lock, FISSILE_BUILD_FRESH="1") == ("one", True)
    assert built(lock.replace("word (1.0)", "word (2.0)")) == ("two", True)
    before, _, rest = lock.partition("PLATFORMS\n")
    foreign = f"{before}PLATFORMS\n  x64-mingw-ucrt\n\n{rest[rest.index('DEPENDENCIES') :]}"
    assert built("\ufeff" + foreign.replace("\n", " \r\n")) == ("one", True)
    assert built(foreign.replace("x64-mingw-ucrt", "ruby")) == ("one", True)
    write(source, {"Gemfile": "ruby file: '.ruby-version'\ngem 'word'"})
    assert built(lock.replace("BUNDLED WITH", "RUBY VERSION\n   ruby 9.9.9p0\n\nBUNDLED WITH")) == ("one", True)
    for text in (lock, foreign):
        for gemfile in ("gem 'word', '2.0'", "gem 'word'\ngem 'other'", ""):
            write(source, {"Gemfile": gemfile, "Gemfile.lock": text})
            assert "Gemfile.lock does not match" in build("ruby", source, next(targets), succeeds=False)
