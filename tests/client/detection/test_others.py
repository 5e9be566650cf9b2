"""Go, Ruby and PHP."""

import pytest

from fissile.base.errors import UserError
from fissile.client.deploy.projects import Choices, examine
from tests.client.detection.helpers import chosen, folder

PLUGIN = "package main\nfunc Handler(w http.ResponseWriter, r *http.Request) {}\n"
MAIN = 'func main() {\n\thttp.ListenAndServe(":"+os.Getenv("PORT"), nil)\n}\n'
SERVER = "package main\n" + MAIN
MODULE = {"go.mod": "module example.com/team/shop/v2\n"}
SINATRA = "require 'sinatra'\nget('/') { 'hi' }\n"
PSR = "<?php function handler($context) {}"
ASSETS = {"package.json": {"scripts": {"build": "vite build"}}, "vite.config.js": "", "app/javascript/a.js": ""}


@pytest.mark.parametrize(
    ("files", "language", "expected"),
    [
        ({"a.go": PLUGIN}, "go", "handler"),
        ({"a.go": PLUGIN + "func main() {}\n"}, "go", "handler"),
        ({"a.go": PLUGIN + MAIN.replace('"+os.Getenv("PORT")', '80"')}, "go", "handler"),
        ({"a.go": PLUGIN, "cmd/try/main.go": SERVER}, "go", "handler"),
        ({"a.go": PLUGIN.replace("Handler", "Greet")}, "go", "handler Greet"),
        ({"a.go": SERVER}, "go", "$ bin/function"),
        ({"a.go": PLUGIN + MAIN} | MODULE, "go", "$ bin/shop"),
        ({"cmd/site/a.go": SERVER, "gen.go": "//go:build ignore\n" + SERVER} | MODULE, "go", "$ bin/site"),
        ({"cmd/migrate/a.go": SERVER, "cmd/server/a.go": SERVER} | MODULE, "go", "$ bin/server"),
        ({"a.go": SERVER, "Procfile": "web: go run . -v"} | MODULE, "go", "$ bin/shop -v"),
        ({"cmd/x/a.go": SERVER, "Procfile": "web: go run cmd/x/a.go cmd/x/b.go"} | MODULE, "go", "$ bin/x"),
        ({"a.rb": "def handler\nend"}, "ruby", "handler"),
        ({"a.rb": "def handler\nend", "lib/b.rb": "def log(event:)\nend"}, "ruby", "handler"),
        ({"config.ru": "run App"}, "ruby", "app"),
        ({"app.rb": SINATRA, "db.rb": ""}, "ruby", "app app.rb"),
        ({"app.rb": SINATRA + "App.run!\n", "Gemfile": ""}, "ruby", "$ bundle exec ruby app.rb"),
        (
            {"config.ru": "", "bin/rails": "", "Gemfile": ""} | ASSETS,
            "ruby",
            "$ bundle exec rails server -b 0.0.0.0 -p $PORT",
        ),
        ({"index.php": PSR, "public/index.php": ""}, "php", "handler"),
        ({"hello.php": ""}, "php", "handler"),
        ({"index.php": "", "about.php": ""}, "php", "app"),
        ({"public/index.php": ""}, "php", "app public/index.php"),
        ({"public/index.php": "", "artisan": "", "composer.json": "{}"} | ASSETS, "php", "app public/index.php"),
        ({"site/index.php": "", "Procfile": "web: vendor/bin/heroku-php-nginx site/"}, "php", "app site/index.php"),
    ],
)
def test_a_layout_tells_what_to_serve(tmp_path, files, language, expected):
    assert chosen(folder(tmp_path, files)) == expected
    first = examine(tmp_path)
    assert first.environment == language
    assert examine(tmp_path, earlier=first.choices) == first


@pytest.mark.parametrize(
    ("files", "language"), [({"a.go": PLUGIN + MAIN}, "go"), ({"index.php": "", "keys.json": ""}, "php")]
)
def test_what_is_deployed_as_a_handler_stays_one(tmp_path, files, language):
    assert chosen(folder(tmp_path, files), earlier=Choices(language, "", None, "", "")) == "handler"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"cmd/a/a.go": SERVER, "cmd/b/b.go": SERVER}, "several programs: bin/a, bin/b. Choose one with --command"),
        ({"a.go": "package shop"}, "no `package main`"),
        ({"a.go": SERVER + '"github.com/aws/aws-lambda-go/lambda"'}, "Lambda function in Go"),
        ({"a.rb": "def greet\nend"}, "It has greet.*--entry"),
        ({"a.rb": "def handler(event:, context:)\nend"}, "Lambda function in Ruby"),
        ({"a.rb": SINATRA, "b.rb": SINATRA}, "several apps: a.rb, b.rb"),
        ({"a.php": "", "b.php": ""}, "no index.php. It has a.php, b.php"),
    ],
)
def test_what_cannot_be_called_is_refused(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        examine(folder(tmp_path, files))
