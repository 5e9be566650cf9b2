"""Procfiles and Lambda templates, and their rank."""

import random
import subprocess
import time
from contextlib import suppress

import pytest

from fissile.base.errors import UserError
from fissile.client.deploy import runtimes
from fissile.client.deploy.projects import examine
from tests.client.detection import test_node, test_python
from tests.client.detection.helpers import chosen, folder
from tests.client.detection.test_python import FLASK, LAMBDA

SAM = """\
Transform: AWS::Serverless-2016-10-31
Globals:
  Function:
    Runtime: python3.12
Resources:
  Hello:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: hello/
      Handler: app.lambda_handler
      Role: !GetAtt Role.Arn
      Events:
        Get:
          Type: Api
"""
SAM_SETTINGS = SAM.replace(
    "    Runtime:", "    Timeout: 90\n    Environment: {Variables: {MODE: all, LOUD: true}}\n    Runtime:"
).replace(
    "      Role:",
    "      Environment: {Variables: {MODE: no, PIN: 007, TABLE: !Ref Table, KEY: '{{resolve:ssm:a}}'}}\n      Role:",
)
SECOND = "  Other:\n" + SAM.partition("  Hello:\n")[2].replace("hello/", "other/")
CODE = {"hello/app.py": LAMBDA, "hello/requirements.txt": "six", "other/app.py": LAMBDA}
SERVERLESS = "provider: {name: aws, runtime: %s}\nfunctions:\n  hi:\n    handler: %s\n    events: [%s]\n"


@pytest.mark.parametrize(
    ("files", "declared", "expected"),
    [
        ({"Procfile": "web: gunicorn app:app"}, {}, "$ gunicorn app:app"),
        ({"procfile": "\ufeff# a\r\n\r\n  Web :gunicorn\xa0app:app \r\n"}, {}, "$ gunicorn app:app"),
        ({"Procfile": "web: gunicorn app:app".encode("utf-16")}, {}, "$ gunicorn app:app"),
        ({"Procfile": "web: a", ".flaskenv": "FLASK_APP=gone"}, {}, "$ a"),
        ({"Procfile": "web: a"}, {"command": "b"}, "$ b"),
        ({"Procfile": "web a"}, {"entrypoint": "app:app"}, "app app:app"),
        ({"Procfile": "web: a"}, {"style": "handler"}, "handler app:app"),
        ({"Procfile": "worker: a"}, {}, "app app:app"),
        ({"b.py": FLASK, ".env": "no pair\nDEBUG\nFLASK_APP=b"}, {}, "app b:app"),
    ],
)
def test_a_procfile_outranks_the_code_and_a_flag_outranks_it(tmp_path, files, declared, expected):
    assert chosen(folder(tmp_path, {"app.py": FLASK} | files), **declared) == expected


@pytest.mark.parametrize(("web", "language"), [("A=1 gunicorn app:app", "python"), ("cd . && node a.js", "node")])
def test_a_procfile_tells_the_language(tmp_path, web, language):
    files = {"app.py": FLASK, "requirements.txt": "", "a.js": "", "package.json": {"scripts": {"start": "node a.js"}}}
    project = examine(folder(tmp_path, files | {"Procfile": f"web: {web}"}))
    assert (project.environment, project.command) == (language, web)


WHITENOISE = 'STATIC_ROOT = "out"\nMIDDLEWARE = ["whitenoise.middleware.WhiteNoiseMiddleware"]\n'


@pytest.mark.parametrize(
    ("files", "collects"),
    [
        ({}, 1),
        ({"Procfile": "release: python manage.py collectstatic\nweb: gunicorn shop.wsgi"}, 1),
        ({"out/staticfiles.json": "{}"}, 0),
        ({"shop/settings.py": 'STATIC_ROOT = "out"  # with no whitenoise'}, 0),
        ({"shop/settings.py": WHITENOISE + 'STORAGES = {"staticfiles": {"BACKEND": "storages.backends.s3.S3"}}'}, 0),
    ],
)
def test_a_procfiles_django_project_gets_the_static_files_that_it_serves(tmp_path, files, collects):
    manage = 'os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")'
    usual = {"manage.py": manage, "shop/settings.py": WHITENOISE, "Procfile": "web: gunicorn shop.wsgi"}
    command = examine(folder(tmp_path, usual | files)).command
    assert (command.count("manage.py collectstatic"), command.endswith("gunicorn shop.wsgi")) == (collects, True)


@pytest.mark.parametrize(("release", "output"), [("echo 'a'  # first", "a\nb\nc\n"), ("echo a; exit 3", "a\n")])
def test_release_runs_before_web_and_no_process_is_passed_over_in_silence(tmp_path, release, output):
    project = examine(folder(tmp_path, {"Procfile": f"web: echo b; echo c\nrelease: {release}\nworker: w\nclock: c"}))
    ran = subprocess.run(["sh", "-c", project.command], capture_output=True, text=True, timeout=60, check=False)
    assert (ran.stdout, ran.returncode) == (output, 3 if "exit" in release else 0)
    assert ["`release` runs" in project.notes[0], project.notes[1].endswith("not run: worker, clock.")] == [True, True]
    assert examine(tmp_path, command="mine").notes[0].endswith("not run: release, worker, clock.")


@pytest.mark.parametrize(
    ("files", "declared", "expected", "sent"),
    [
        ({"template.yaml": SAM.replace("Api", "API")}, {}, "lambda-v1 app.lambda_handler", "hello"),
        ({"template.yaml": SAM}, {}, "lambda-v1 app.lambda_handler", "hello"),
        ({"Template.yml": SAM.replace("Type: Api", "type: HttpApi")}, {}, "lambda app.lambda_handler", "hello"),
        (
            {"template.yaml": SAM.replace("Api", "HttpApi\n          Properties: {PayloadFormatVersion: '1.0'}")},
            {},
            "lambda-v1 app.lambda_handler",
            "hello",
        ),
        ({"template.yaml": SAM + SECOND.replace("Api", "SQS")}, {}, "lambda-v1 app.lambda_handler", "hello"),
        ({"template.yaml": SAM + SECOND}, {"entrypoint": "Other"}, "lambda-v1 app.lambda_handler", "other"),
        ({"template.yaml": SAM}, {"style": "lambda"}, "lambda app.lambda_handler", "hello"),
        ({"template.yaml": "{% a %}", "app.py": FLASK}, {}, "app app:app", ""),
        (
            {"serverless.yml": SERVERLESS % ("python3.12", "other/app.go", "http: GET /")},
            {},
            "lambda-v1 other.app.go",
            "",
        ),
        (
            {"serverless.yml": SERVERLESS % ("nodejs20.x", "src/a.go", "httpApi: '*'"), "src/a.ts": ""}
            | test_node.package("sls offline"),
            {},
            "lambda src/a.go",
            "",
        ),
        (
            {"serverless.yml": SERVERLESS % ("python3.12", "wsgi_handler.handler", "") + "custom: {wsgi: {app: a.b}}"},
            {},
            "app a.b",
            "",
        ),
    ],
)
def test_a_template_gives_the_handler_its_folder_and_its_payload(tmp_path, files, declared, expected, sent):
    assert chosen(folder(tmp_path, CODE | files), **declared) == expected
    project = examine(tmp_path, **declared)
    assert (project.path, project.needs_build) == (tmp_path / sent, sent == "hello")


@pytest.mark.parametrize(
    ("files", "declared", "message"),
    [
        ({"Procfile": "web gunicorn"}, {}, "Procfile:1: expected `TYPE: COMMAND`"),
        ({"Procfile": "web:"}, {}, "Procfile:1: expected"),
        ({"Procfile": "web: a\nweb: b"}, {}, "Procfile:2: `web` is there twice"),
        ({"template.yaml": SAM + SECOND}, {}, r"Hello \(app.lambda_handler\), Other .*--entry NAME"),
        ({"template.yaml": SAM.replace("hello/", "../hello")}, {}, "../hello, which is no folder of files to send"),
        ({"template.yaml": SAM.replace("Type: Api", "Type:")}, {}, "an event of Hello has no valid Type"),
        ({"template.yaml": SAM + "\tx"}, {}, "template.yaml:15"),
        ({"serverless.yml": SERVERLESS % ("python3.12", "${self:a}.b", "")}, {}, "has a variable in it"),
        ({}, {"command": "a", "entrypoint": "b"}, "Give one of them"),
        ({}, {"command": "a", "style": "lambda"}, "its style is `app`"),
        ({}, {"style": "wsgi"}, "Choose from handler, app, lambda, lambda-v1"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, files, declared, message):
    with pytest.raises(UserError, match=message):
        examine(folder(tmp_path, CODE | files), **declared)


def test_a_template_gives_the_settings_that_are_no_references(tmp_path):
    sam = examine(folder(tmp_path / "a", CODE | {"template.yaml": SAM_SETTINGS}))
    assert sam.template[1:] == ({"MODE": "no", "LOUD": True, "PIN": "007"}, "90", "python3.12")
    text = SERVERLESS % ("python3.9, timeout: 20, environment: {A: 1.0, B: b}", "other/app.go", "")
    text = text.replace("name: aws, ", "")
    text += "    timeout: ${self:custom.slow}\n    environment: {B: '${env:B}', C: {Ref: Table}}\n"
    serverless = examine(folder(tmp_path / "b", CODE | {"serverless.yml": text}))
    assert serverless.template[1:] == ({"A": "1.0"}, None, "python3.9")
    assert serverless.notes[1].endswith("only if you give them: B, C, the timeout.")


@pytest.mark.parametrize(
    ("version", "environment", "said"),
    [("3.11", "python", ""), ("3.12", "python-3-12", "Using Python 3.12"), ("3.1", "python", "runs on 3.11.2")],
)
def test_a_templates_python_is_used_where_it_is_at_hand(tmp_path, version, environment, said):
    project = examine(folder(tmp_path, CODE | {"template.yaml": SAM.replace("3.12", version)}))
    choice = runtimes.choose(runtimes.wanted(project), {"python": "3.11.2", "python-3.12": "3.12.1"})
    assert (choice.environment, len(choice.notes), said in "".join(choice.notes)) == (environment, bool(said), True)
    assert runtimes.wanted(examine(folder(tmp_path, {"hello/.python-version": "3.13"}))) == ""


def test_damaged_files_give_a_project_or_a_message(tmp_path):
    chance = random.Random(7)
    layouts = [files for files, _ in (*test_python.LAYOUTS.values(), *test_node.LAYOUTS.values())]
    layouts += [CODE | {"template.yaml": SAM}, {"Procfile": "web: a\nrelease: b"}] * 20
    outcomes = set()
    for number, files in enumerate(layouts):
        root = folder(tmp_path / str(number), files)
        content = (file := root / chance.choice(sorted(files))).read_bytes()
        start = chance.randint(0, len(content))
        piece = chance.choice([b"", b"\0", b"\xff", b"`", b"/*", b"[", b"{", b": ", b"\n", b"(" * 300, content])
        file.write_bytes(content[:start] + piece + content[start + chance.randint(0, 8) :])
        with suppress(UserError):
            outcomes.add(examine(root).style)
    assert outcomes == {"", "app", "lambda", "lambda-v1"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.js", "exports.a# = b#;"),
        ("a.js", "exports.a# = (x) => 1;"),
        ("a.js", "module.exports = {"),
        ("a.js", "/* import "),
        ("main.py", "a# = Flask()\n"),
        ("main.py", "def f#(): ...\nif __name__ == '__main__': f#()\n"),
    ],
)
def test_the_work_grows_only_with_a_files_size(tmp_path, name, line):
    folder(tmp_path, {name: "".join(line.replace("#", str(number)) for number in range(15_000))})
    before = time.process_time()
    with suppress(UserError):
        examine(tmp_path)
    assert time.process_time() - before < 15
