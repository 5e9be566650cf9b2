"""Building on a Site, embedded or on a cluster."""

import io
import secrets
import zipfile

from fissile.client.deploy import packages
from fissile.client.packaging import archives
from fissile.client.packaging.archives import literal_of
from fissile.model import builds
from fissile.model.kinds import PACKAGE

BUILD_SECONDS = 300
COPY = 'cp -r "$SRC_PKG" "$DEPLOY_PKG"\n'


def zipped(files):
    """`files` maps names or ZipInfos to contents. It keeps no modes, as a zip from Windows keeps none."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name) if isinstance(name, str) else name, text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def script(text, **others):
    """A source whose `./build.sh` is this."""
    return literal_of(zipped({"build.sh": f"#!/bin/sh\nset -e\n{text}", **others}))


def at_gate(gate):
    """A line of shell that waits there."""
    code = f"import socket; s = socket.create_connection({gate.address!r}); s.sendall(bytes(32)); s.recv(1)"
    return f'python3 -c "{code}"\n'


class BuildClient:
    """Creates Packages and waits for their builds. `cli(*words, check=True)` runs `fissile` in the site's namespace."""

    def __init__(self, site, cli):
        self.site, self.cli = site, cli

    def environment(self, metadata=None, language="python", **builder):
        builder = {"image": f"builtin:{language}-builder", "command": "build"} | builder
        return self.site.environment(metadata, poolsize=0, runtime={"image": f"builtin:{language}"}, builder=builder)

    def package(self, environment, source, command="./build.sh", metadata=None, **spec):
        name = f"pkg-{secrets.token_hex(3)}"
        reference = {"namespace": self.site.namespace, "name": environment}
        spec = {"environment": reference, "source": source, "buildcmd": command} | spec
        self.site.create(PACKAGE, name, metadata, spec=spec)
        return name

    def status(self, name):
        return self.site.read(PACKAGE, name).status

    def ended(self, name, expected="succeeded"):
        """The status, once it is about the present spec."""

        def has_ended():
            package, environment = packages.with_environment(self.site.api, self.site.namespace, name)
            assert builds.build_state(package, environment) != "pending" and package.status.build_status, package.status
            return package.status

        status = self.site.until(has_ended, f"the build of {name}", BUILD_SECONDS)
        assert status.build_status == expected, status
        return status

    def failure(self, name):
        status = self.ended(name, "failed")
        assert [(one.status, one.reason) for one in status.conditions] == [("False", "BuildFailed")] * 2
        return status.build_log

    def archive(self, name):
        deployment = self.site.read(PACKAGE, name).spec.deployment
        return b"".join(archives.content(self.site.api, self.site.namespace, deployment))

    def result(self, name):
        """The deployment archive's files by name."""
        with zipfile.ZipFile(io.BytesIO(self.archive(name))) as archive:
            return {entry: archive.read(entry) for entry in archive.namelist()}
