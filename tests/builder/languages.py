"""Real languages and real dependencies, on every target. Fixtures: `builder`, `packages` and `fission_builder`."""

import pytest

from fissile.client.packaging.archives import literal_of
from fissile.model.builtins import LANGUAGES
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from tests.builder.helpers import COPY, script
from tests.builder.index import EXAMPLES
from tests.environments.test_examples import FOLDER_ANSWERS
from tests.support.marks import long_but

PANDAS = "import pandas\n\ndef main():\n    return str(pandas.Series([1, 2, 3]).{}())\n"

# An image that knows only Fission's builder protocol. It runs as root, and has no entry point.
FISSION_SERVER = b"""#!/usr/bin/python3
import http.server, json, os, subprocess, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self, status=200, **reply):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        source, artifact = os.path.join(sys.argv[1], asked["srcPkgFilename"]), asked["srcPkgFilename"] + "-abcdef"
        variables = dict(os.environ, SRC_PKG=source, DEPLOY_PKG=os.path.join(sys.argv[1], artifact))
        folder = source if os.path.isdir(source) else sys.argv[1]
        done = subprocess.run(asked["command"].split(), cwd=folder, env=variables, capture_output=True, text=True)
        self.do_GET(500 if done.returncode else 200, artifactFilename=artifact, buildLogs=done.stdout + "by HTTP\\n")
http.server.ThreadingHTTPServer(("", 8001), Handler).serve_forever()
"""
FISSION_BUILDER = {
    "Containerfile": b"ARG BASE\nFROM ${BASE}\nCOPY builder build /\nRUN chmod 755 /builder /build\n",
    "builder": FISSION_SERVER,
    "build": b"#!/bin/sh\necho its own default\n" + COPY.encode(),
}


def pandas_project(folder, method):
    folder.mkdir(exist_ok=True)
    (folder / "requirements.txt").write_text("pandas\n")
    (folder / "main.py").write_text(PANDAS.format(method))
    return folder


class Languages:
    @pytest.mark.parametrize("language", long_but(LANGUAGES, "python"))
    def test_a_file_and_a_folder_with_a_dependency_answer(self, builder, packages, language):
        site = builder.site
        spec = {"version": 3, "poolsize": 1, "runtime": {"image": f"builtin:{language}"}}
        site.create(ENVIRONMENT, language, spec=spec | {"builder": {"image": f"builtin:{language}-builder"}})
        site.made += [(FUNCTION, f"hello-{language}"), (FUNCTION, f"sizes-{language}")]
        (file,) = (EXAMPLES / language).glob("hello.*")
        for name, code in (("hello", ("--code", file)), ("sizes", ("--src", EXAMPLES / language / "sizes"))):
            function = f"{name}-{language}"
            builder.cli("fn", "create", "--name", function, "--env", language, *code, "--url", f"/{function}")
        assert site.get(f"hello-{language}").text == "Hello, world!\n"
        assert site.get(f"sizes-{language}", bytes=1500000).text == FOLDER_ANSWERS[language]

    @pytest.mark.long
    def test_pandas_deploys_by_the_cli_and_a_new_handler_installs_nothing(self, builder, packages, tmp_path):
        site = builder.site
        site.made += [(ENVIRONMENT, "python"), (FUNCTION, "frames")]
        assert "+ pandas==" in builder.cli("deploy", pandas_project(tmp_path / "frames", "sum")).stderr
        assert site.get("frames").text == "6"
        packages.requests.clear()
        assert "nothing to install" in builder.cli("deploy", pandas_project(tmp_path / "frames", "max")).stderr
        assert (site.get("frames").text, packages.requests) == ("3", [])

    def test_a_new_builder_image_rebuilds_and_may_speak_fissions_protocol(self, builder, fission_builder):
        site, env = builder.site, builder.environment(command="")
        name = builder.package(env, literal_of(b"a lone file"), command="")
        builder.ended(name)
        assert builder.archive(name) == b"a lone file"
        site.patch(ENVIRONMENT, env, spec={"builder": {"image": fission_builder}})
        log = builder.ended(name).build_log
        assert "its own default\n" in log and "by HTTP\n" in log
        assert list(builder.result(name).values()) == [b"a lone file"]
        site.patch(PACKAGE, name, spec={"source": script("echo broken; exit 2"), "buildcmd": "./build.sh"})
        assert builder.failure(name) == "broken\nfissile: the command ended with status 2\n"
