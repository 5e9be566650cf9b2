import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fissile.agent import archive
from fissile.environments.catalog import BUILTINS
from tests.harness import network
from tests.support.environments import build, server_command, serving, write

pytestmark = pytest.mark.full

BERRY = "# A comment\r\n\r\n__metadata:\r\n  version: {}\r\n"


def decide(function, cases):
    """Each case is a manifest and the project's other files. A refusal gives its message."""
    script = f"""
        const project = require({json.dumps(str(BUILTINS["node"].folder / "builder" / "project.js"))});
        const one = ([manifest, files]) => {{
            try {{ return project.{function}(manifest, (name) => files[name]) ?? null }}
            catch (error) {{ if (error instanceof project.BuildError) return error.message; throw error }}
        }};
        console.log(JSON.stringify(JSON.parse(process.argv[1]).map(one)))"""
    return json.loads(subprocess.check_output([server_command("node")[0], "-e", script, json.dumps(cases)], timeout=60))


def test_the_manager_follows_the_declaration_and_then_the_lock_file():
    chosen = [
        ({}, {}, "npm@"),
        ({}, {"package-lock.json": "", "npm-shrinkwrap.json": ""}, "npm@"),
        ({}, {"yarn.lock": "# yarn lockfile v1\n"}, "yarn@1"),
        ({}, {"yarn.lock": BERRY.format(6)}, "yarn@3"),
        ({}, {"yarn.lock": BERRY.format(8)}, "yarn@4.12"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: 5.4\n"}, "pnpm@7"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: '6.0'\r\n"}, "pnpm@8"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: '9.0'\n"}, "pnpm@10"),
        ({"packageManager": "pnpm@9.1.0+sha512.ab"}, {"pnpm-lock.yaml": "", "yarn.lock": ""}, "pnpm@9.1.0"),
        ({"packageManager": "yarn@4.5.0"}, {}, "yarn@4.5.0"),
        ({}, {"package-lock.json": "", "yarn.lock": "", "bun.lock": ""}, "npm@"),
        ({"engines": {"pnpm": "9.x"}}, {"pnpm-lock.yaml": "lockfileVersion: '9.0'\n"}, "pnpm@9"),
        ({"engines": {"pnpm": ">=8"}}, {"pnpm-lock.yaml": "lockfileVersion: '9.0'\n"}, "pnpm@10"),
    ]
    refused = [
        ({}, {"pnpm-lock.yaml": "", "yarn.lock": ""}, "has yarn.lock and pnpm-lock.yaml; delete"),
        ({}, {"bun.lock": ""}, "bun.lock is Bun's"),
        ({}, {"pnpm-lock.yaml": "<<<<<<<"}, "has no lockfileVersion"),
        ({"packageManager": "yarn@1.22.22"}, {"package-lock.json": ""}, "but the lock file is package-lock.json"),
        *(({"packageManager": bad}, {}, "with a version") for bad in ("pnpm", "bun@1.0.0", "yarn@file:../x", 7)),
    ]
    results = decide("chooseManager", [case[:2] for case in chosen + refused])
    assert [f"{one['name']}@{one['version']}" for one in results[: len(chosen)]] == [case[2] for case in chosen]
    for message, case in zip(results[len(chosen) :], refused, strict=True):
        assert case[2] in message


def test_development_dependencies_stay_only_if_the_start_command_names_one():
    installed = {"node_modules/@nest/cli/package.json": '{"bin": {"nest": "x"}}'}
    cases = [
        ({"start": "node dist/index.js", "dev": "tsx watch a.ts"}, {}, None),
        ({"start": "node tsx-free.js"}, {}, None),
        ({"start": "tsx a.ts"}, {}, "tsx"),
        ({"start": "node --import=tsx/esm a.ts"}, {}, "tsx"),
        ({"start": "npm run serve", "serve": "nest start"}, {}, "@nest/cli"),
        ({"start": "node a.js", "prestart": "./node_modules/.bin/nest build"}, {}, "@nest/cli"),
        ({"start": "nest start", "start:prod": "node dist/main"}, {}, None),
        ({}, {"Procfile": "web: npx tsx a.ts\r\n"}, "tsx"),
        ({}, {"fissile.toml": 'command = "tsx a.ts"\n'}, "tsx"),
    ]
    development = {"tsx": "*", "@nest/cli": "*"}
    projects = [({"scripts": scripts, "devDependencies": development}, installed | more) for scripts, more, _ in cases]
    assert decide("neededToStart", projects) == [case[2] for case in cases]
    assert all(may for may, case in zip(decide("mayNeedToStart", projects), cases, strict=True) if case[2])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ('{"a": 1,}', "package.json is not valid JSON"),
        ("[]", "package.json must hold a JSON object"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, manifest, message):
    log = build("node", write(tmp_path / "source", {"package.json": manifest}), tmp_path / "out", succeeds=False)
    assert message in log
    assert "    at " not in log


MANAGERS = {
    "npm": ("npm@10", "package-lock.json", None),
    "yarn-classic": ("yarn@1", "yarn.lock", None),
    "yarn-3": ("@yarnpkg/cli-dist@3", "yarn.lock", None),
    "yarn-4": ("@yarnpkg/cli-dist@4.9.2", "yarn.lock", None),
    "yarn-declared": ("@yarnpkg/cli-dist@4.19.0", "yarn.lock", "yarn@4.19.0"),
    "pnpm-8": ("pnpm@8", "pnpm-lock.yaml", None),
    "pnpm-9": ("pnpm@9", "pnpm-lock.yaml", None),
    "pnpm-declared": ("pnpm@12.31.0", "pnpm-lock.yaml", "pnpm@12.31.0"),
}
# Where each lock file repeats a dependency's range.
RANGES = {
    "package-lock.json": ['"semver": "{}"'],
    "yarn.lock": ["semver@{}:", '"semver@npm:{}":', "semver: {}", '"npm:{}"'],
    "pnpm-lock.yaml": ["specifier: {}"],
}


def lock(folder, release, name, manifest):
    """The lock file that the tool writes for this manifest."""
    write(folder, {"package.json": json.dumps(manifest), **({name: ""} if name == "yarn.lock" else {})})
    program = {"package-lock.json": "npm", "yarn.lock": "yarn", "pnpm-lock.yaml": "pnpm"}[name]
    with network.outside():
        registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True, timeout=60).strip()
        berry = {"YARN_ENABLE_IMMUTABLE_INSTALLS": "0", "YARN_NPM_REGISTRY_SERVER": registry}
        classic = {"YARN_IGNORE_ENGINES": "true", "YARN_REGISTRY": registry}
        variables = {"CI": ""} | (berry if "cli-dist" in release else classic)
        command = ["npx", "--yes", "--package", release, program, "install"]
        subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, timeout=300)
    return (folder / name).read_text()


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("manager", MANAGERS)
def test_each_manager_installs_what_is_locked_builds_and_prunes(tmp_path, manager):
    release, name, declared = MANAGERS[manager]
    manifest = {
        "name": "project",
        "scripts": {"build": "node make.js", "postinstall": "node -e \"require('is-number')\""},
        "dependencies": {"debug": "2.6.9", "semver": "5.7.1"},
        "devDependencies": {"is-number": "7.0.0"},
        "engines": {"node": "12.x"},
    } | ({"packageManager": declared} if declared else {})
    # The range allows 5.7.2, so only the lock file can ask for 5.7.1.
    pinned = lock(tmp_path / "locking", release, name, manifest)
    manifest["dependencies"]["semver"] = "^5.7.1"
    ranged = pinned
    for before in RANGES[name]:
        ranged = ranged.replace(before.format("5.7.1"), before.format("^5.7.1"))
    files = {
        "package.json": json.dumps(manifest, indent=2),
        name: ranged,
        "make.js": "require('is-number'); require('fs').copyFileSync('index.in', 'index.js')",
        "index.in": "require('debug'); const { version } = require('semver/package.json');"
        "module.exports = () => ({ status: 200, body: version })",
    }

    def built(label, changes={}, **options):  # noqa: B006
        source = write(tmp_path / label, files | changes)
        return build("node", source, tmp_path / f"{label}.out", tmp_path / "cache", **options)

    assert f"installing the dependencies in {name}" in built("first")
    again = built("second", {"other.js": ""})
    assert "nothing to install" in again and '(engines.node in package.json is "12.x")' in again
    result = tmp_path / "second.out"
    assert (result / name).read_text() == ranged
    assert (result / "node_modules/is-number").exists() == (manager == "yarn-3")  # It prunes only with a plugin.
    assert all(archive.stays_inside(path, result) for path in result.rglob("*") if path.is_symlink())
    with serving("node", result.rename(tmp_path / "moved"), "index.js") as server:
        assert server.call().text == "5.7.1"
    assert "installing the dependencies" in built("fresh", FISSILE_BUILD_FRESH="1")
    stale = {"package.json": files["package.json"].replace("^5.7.1", "^6.0.0")}
    assert f"If {name} is out of date" in built("stale", stale, succeeds=False)
    edited = {name: pinned, "package.json": files["package.json"].replace("^5.7.1", "5.7.1")}
    assert "installing the dependencies" in built("edited", edited)


@pytest.mark.long
def test_a_lock_file_without_peers_is_installed_as_it_is(tmp_path):
    manifest = {"dependencies": {"ajv-keywords": "3.5.2"}, "engines": {"node": "12.x"}}
    write(tmp_path / "locking", {".npmrc": "legacy-peer-deps=true"})
    files = {"package-lock.json": lock(tmp_path / "locking", "npm@10", "package-lock.json", manifest), "yarn.lock": ""}
    log = build("node", write(tmp_path / "source", files | {"package.json": json.dumps(manifest)}), tmp_path / "out")
    assert "yarn.lock is not used" in log
    assert [path.name for path in tmp_path.glob("out/node_modules/a*")] == ["ajv-keywords"]
    manifest["dependencies"]["ajv-keywords"] = "3.5.1"
    stale = write(tmp_path / "source", {"package.json": json.dumps(manifest)})
    assert "is out of date" in build("node", stale, tmp_path / "stale", succeeds=False)


@pytest.mark.long
def test_unchanged_dependencies_are_a_layer_until_a_lock_file_or_a_rebuild_changes_them(tmp_path):
    files = {"package.json": '{"dependencies": {"word": "file:word"}}', "word/package.json": '{"name": "word"}'}

    def layer(label, known="", more={}, **variables):  # noqa: B006
        variables |= {"FISSILE_BUILD_LAYER": str(tmp_path / f"{label}.layer"), "FISSILE_BUILD_LAYERS": known}
        build("node", write(tmp_path / label, files | more), tmp_path / f"{label}.out", tmp_path / "cache", **variables)
        assert not (tmp_path / f"{label}.out/node_modules").exists()
        [folder] = (tmp_path / f"{label}.layer").iterdir()
        return folder.name, (folder / "node_modules/word").is_symlink()

    key, is_filled = layer("first")
    assert is_filled
    assert layer("known", key) == (key, False)
    assert layer("forgotten") == (key, True)
    assert layer("settings", key, {".npmrc": "fund=false"})[0] != key
    fresh, _ = layer("fresh", key, FISSILE_BUILD_FRESH="1")
    assert layer("after", f"{key} {fresh}") == (fresh, False) != (key, False)


@pytest.fixture
def private_registry(tmp_path):
    """The address of one that has the package `word`, for the token `let-me-in` alone."""
    write(tmp_path / "package", {"package.json": '{"name": "word", "version": "1.0.0"}'})
    tarball = Path(shutil.make_archive(str(tmp_path / "word"), "gztar", tmp_path, "package")).read_bytes()

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            dist = {"tarball": f"http://{address}/word/-/word-1.0.0.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
            versions = {"1.0.0": {"name": "word", "version": "1.0.0", "dist": dist}}
            listing = {"name": "word", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
            listing["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
            self.send_response(200 if self.headers["Authorization"] == "Bearer let-me-in" else 401)
            self.end_headers()
            self.wfile.write(tarball if self.path.endswith(".tgz") else json.dumps(listing).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield address
        server.shutdown()


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("manager", [None, "yarn@1.22.22", "yarn@4.9.2", "pnpm@10.17.1"])
def test_each_manager_uses_the_builds_private_registry(tmp_path, private_registry, manager):
    manifest = {"name": "project"} | ({"packageManager": manager} if manager else {})

    def built(label, manifest, **variables):
        source = write(tmp_path / label, {"package.json": json.dumps(manifest)})
        with pytest.MonkeyPatch.context() as patch:
            if variables:
                patch.setattr(network, "outside", contextlib.nullcontext)  # The registry is on this loopback.
            build("node", source, tmp_path / f"{label}.out", tmp_path / "cache", **variables)

    built("tool", manifest)  # The private registry lacks the manager itself.
    variables = {"npm_config_registry": f"http://{private_registry}/", "NPM_REGISTRY": private_registry}
    built("private", manifest | {"dependencies": {"word": "1.0.0"}}, NPM_TOKEN="let-me-in", **variables)
    assert (tmp_path / "private.out/node_modules/word/package.json").exists()
