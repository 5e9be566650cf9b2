"""What builds do on every target. A subclass's module gives the fixtures `builder` and `env`."""

import hashlib
import io
import socket
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from fissile.client.deploy import packages
from fissile.client.packaging.archives import literal_of
from fissile.model import builds
from fissile.model.archives import ArchiveId
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from tests.builder import index
from tests.builder.helpers import COPY, at_gate, script, zipped
from tests.support.certificates import write_pair

PASSWORD = "s3cret/p@ssword"


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def claiming_a_terabyte():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("big", b"x")
        archive.getinfo("big").file_size = 2**40
    return content.getvalue()


class Scenarios:
    def test_a_build_passes_through_the_statuses_and_its_log_can_be_followed(self, builder, env):
        site = builder.site
        with site.gate() as gate, ThreadPoolExecutor(1) as thread:
            name = builder.package(env, script(f"echo early\n{at_gate(gate)}echo late >&2\n{COPY}"))
            site.until(lambda: builder.status(name).build_log == "early\n", "the first line", 300)
            assert builder.status(name).build_status == "running"
            site.holds(name, "BuildSucceeded", "Unknown", "BuildRunning", PACKAGE)
            site.holds(name, "Ready", "False", "BuildRunning", PACKAGE)
            following = thread.submit(builder.cli, "pkg", "logs", "--name", name, "--follow")
            gate.wait_for(1)
            gate.release()
            assert following.result().stdout.startswith("early\nlate\nfissile: built an archive of ")
        site.holds(name, "BuildSucceeded", "True", "BuildSucceeded", PACKAGE)
        site.holds(name, "Ready", "True", "BuildSucceeded", PACKAGE)
        assert (
            site.read(PACKAGE, name).spec.deployment.checksum.sum == hashlib.sha256(builder.archive(name)).hexdigest()
        )
        assert set(builder.result(name)) == {"build.sh"}

    def test_only_a_change_or_pending_rebuilds_and_each_build_has_a_clean_folder(self, builder, env):
        litter = (
            'for file in "$SRC_PKG/../left" "$HOME/left" "$TMPDIR/left"; do [ ! -e "$file" ]; touch "$file"; done\n'
        )
        site, name = builder.site, builder.package(env, script(f'{litter}echo "$@" > arguments\n{COPY}'))
        first, archive = builder.ended(name), builder.archive(name)

        site.patch(PACKAGE, name, metadata={"labels": {"only": "a-label"}})
        site.patch(ENVIRONMENT, env, spec={"terminationGracePeriod": 7})
        builder.ended(builder.package(env, script(litter + COPY)))  # it would have come after a rebuild
        assert builder.status(name) == first

        packages.request_build(site.api, site.namespace, name)
        assert builder.ended(name).build.id != first.build.id
        assert builder.archive(name) == archive

        site.patch(PACKAGE, name, spec={"buildcmd": "build.sh  two 'words"})
        builder.ended(name)
        assert builder.result(name)["arguments"] == b"two 'words\n"

        site.patch(PACKAGE, name, spec={"source": script(COPY, other="new")})
        builder.ended(name)
        assert builder.result(name)["other"] == b"new"

    def test_the_first_status(self, builder, env):
        own = literal_of(b"def main(): pass")
        given, empty = builder.package(env, script("exit 1"), deployment=own), builder.package(env, {})
        builder.ended(given, "none")
        builder.site.holds(given, "Ready", "True", "NoBuildRequired", PACKAGE)
        assert "neither a source nor a deployment" in builder.failure(empty)

    def test_a_failed_build_leaves_the_last_good_version_serving(self, builder, env, tmp_path):
        def deploy(version, build):
            (tmp_path / "main.py").write_text(f"def main(): return {version!r}")
            (tmp_path / "build.sh").write_text(f"#!/bin/sh\necho making {version}\n{build}")
            verb = ["create", "--env", env, "--url", "/kept"] if version == "one" else ["update"]
            return builder.cli(
                "fn", *verb, "--name", "kept", "--src", tmp_path, "--buildcmd", "./build.sh", check=build == COPY
            )

        site = builder.site
        site.made.append((FUNCTION, "kept"))
        deploy("one", COPY)
        assert site.get("kept").text == "one"
        failed = deploy("two", "echo no such header; exit 3")
        assert failed.returncode == 1
        assert "making two\nno such header\nfissile: the command ended with status 3" in failed.stderr
        assert "no such header" in site.reports("kept", "PackageReady", "False", "PackageBuildFailed").message
        assert site.get("kept").text == "one"
        assert "making three" in deploy("three", COPY).stderr
        assert site.get("kept").text == "three"

    def test_a_new_source_ends_the_running_build_and_a_timeout_ends_the_next(self, builder, env):
        site = builder.site
        with site.gate() as gate:
            name = builder.package(env, script(at_gate(gate)))
            site.until(gate.holding, "the build", 300)
            timeout = {"annotations": {builds.TIMEOUT_ANNOTATION: "2s"}}
            site.patch(PACKAGE, name, metadata=timeout, spec={"source": script(f"echo second\n{at_gate(gate)}")})
            assert "took over 2 s and was ended" in builder.failure(name)
            gate.wait_for(0)
        builder.ended(builder.package(env, script(COPY)))

    @pytest.mark.long
    def test_a_secret_that_the_builders_container_names_is_masked(self, builder):
        builder.site.secret("registry", token="from-the-container")
        variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "registry", "key": "token"}}}
        env = builder.environment(container={"name": "builder", "env": [variable]})
        assert "with *** now" in builder.failure(builder.package(env, script('echo "with $TOKEN now"; exit 1')))

    def test_a_private_index_is_used_and_kept_private(self, builder, tmp_path):
        site = builder.site
        index.write_wheel(tmp_path / "simple", "inhouse", "WORD = 'private'")
        authority = write_pair(tmp_path, site.host)
        with index.serving(tmp_path, site.host, f"robot:{PASSWORD}", tls=True) as server:
            url = server.url.replace("//", "//robot:s3cret%2Fp%40ssword@") + "/simple"
            env = builder.environment({"annotations": {builds.SECRET_ANNOTATION: "index"}})
            # From Windows: one wrapping folder, backslashes, UTF-16, a byte-order mark and CRLF.
            source = {
                "shop\\requirements.txt": "inhouse\r\n".encode("utf-16"),
                "shop\\build.sh": '\ufeff#!/bin/sh\r\nenv\r\ncat "$SSL_CERT_FILE" | head -3\r\nbuild\r\n',
                "shop\\données\\é.txt": "kept",
                "__MACOSX/shop/._build.sh": "litter",
            }
            name = builder.package(env, literal_of(zipped(source)))
            assert "Secret 'index', which the Environment names" in builder.failure(name)
            site.secret(
                "index",
                PIP_INDEX_URL=f"{url}\n",
                HTTP_PROXY="http://proxy.invalid:3128",
                NO_PROXY=site.host,
                **{"ca.crt": authority},
            )
            packages.request_build(site.api, site.namespace, name)
            log, files = builder.ended(name).build_log, builder.result(name)
            assert (files["inhouse.py"], files["données/é.txt"]) == (b"WORD = 'private'", b"kept")
            assert "PIP_INDEX_URL=***\n" in log and "HTTP_PROXY=***\n" in log
            for private in ("s3cret", server.url.partition("//")[2], "proxy.invalid", authority.splitlines()[1]):
                assert private not in log
                assert not [file for file, content in files.items() if private.encode() in content]

            server.requests.clear()
            site.patch(PACKAGE, name, spec={"source": literal_of(zipped(source | {"shop\\main.py": "changed"}))})
            assert "nothing to install" in builder.ended(name).build_log
            assert server.requests == []

            leak = builder.package(env, script(f'echo "$PIP_INDEX_URL" > pip.conf\n{COPY}'))
            assert "'pip.conf' in the result holds the credential in PIP_INDEX_URL" in builder.failure(leak)

    @pytest.mark.parametrize(
        ("source", "told"),
        [
            (literal_of(zipped({"../out": "x"})), "'../out' in the zip is outside its folder"),
            (literal_of(zipped({"a": "", link("up"): "../.."})), "leaves the zip's folder"),
            (literal_of(claiming_a_terabyte()), "the zip unpacks to 1099511627776 bytes"),
            (literal_of(zipped({"a": "text" * 99})[:60]), "the zip is damaged"),
            (script("true"), "did not make $DEPLOY_PKG"),
            (script('ln -s "$SRC_PKG" "$DEPLOY_PKG"'), "made $DEPLOY_PKG a link"),
            (script(f"ln -s ../elsewhere out\n{COPY}"), "'out' -> '../elsewhere' leaves the result"),
            (literal_of(zipped({"main.py": ""})), "a program was not found"),
            (ArchiveId("others", "a" * 64).archive, "belongs to namespace 'others'"),
        ],
        ids=["escape", "link", "size", "cut", "no result", "linked result", "link out", "no script", "foreign"],
    )
    def test_bad_input_is_refused_with_its_cause(self, builder, env, source, told):
        assert told in builder.failure(builder.package(env, source))

    def test_a_bad_url_loses_nothing(self, builder, env, tmp_path):
        site = builder.site
        (tmp_path / "good.zip").write_bytes(good := zipped({"build.sh": COPY}))
        (tmp_path / "many.zip").write_bytes(b"PK\x03\x04" + too_many_entries())
        with index.serving(tmp_path, site.host) as server, socket.socket() as deaf:
            deaf.bind((site.host, 0))
            checksum = {"type": "sha256", "sum": hashlib.sha256(good).hexdigest()}
            name = builder.package(env, {"type": "url", "url": f"{server.url}/good.zip", "checksum": checksum})
            builder.ended(name)
            built = builder.archive(name)
            for url, sha256, told in (
                (f"{server.url}/good.zip", "b" * 64, f"but the package says {'b' * 64}"),
                (f"{server.url}/absent.zip", "", "it answered 404"),
                (f"http://{site.host}:{deaf.getsockname()[1]}/a.zip", "", "Connection refused"),
                (f"{server.url}/many.zip", "", "more than 200000 files"),
            ):
                site.patch(PACKAGE, name, spec={"source": {"url": url, "checksum": {"sum": sha256}}})
                assert told in builder.failure(name)
                assert builder.archive(name) == built


def too_many_entries():
    """The index of a zip and its end record. Writing that many entries one by one would take seconds."""
    entries = (b"PK\x01\x02" + bytes(42)) * 200_001
    return entries + b"PK\x05\x06" + bytes(4) + b"\xff" * 4 + len(entries).to_bytes(4, "little") + bytes(6)
