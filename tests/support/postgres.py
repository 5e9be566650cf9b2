"""A real PostgreSQL server, and an image of one for the cluster."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from fissile.images import catalog
from tests.harness import install
from tests.support.brokers import LOOPBACK, Program

NOBODY = 65534
# What the component needs of the official image: the programs on PATH, and nss_wrapper.
RECIPE = b"""ARG BASE
FROM ${BASE}
RUN mkdir /etc/postgresql-common && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \\
 && apt-get update -qq && apt-get install -qq -y --no-install-recommends postgresql-15 libnss-wrapper \\
 && rm -r /var/lib/apt/lists/*
ENV PATH=/usr/lib/postgresql/15/bin:$PATH
"""


def image(cluster):
    return cluster.images.custom("postgres", {catalog.RECIPE: RECIPE}, on_base=True)


def program(name):
    install.require("pg_ctlcluster")
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))


class Postgres(Program):
    """With the settings that `initdb` gives, so every commit is synced."""

    type = "postgres"

    def __init__(self, host=LOOPBACK):
        super().__init__(Path(tempfile.mkdtemp(prefix="fissile-postgres-")), host)  # which another user can reach

    def prepare(self):
        as_user = []
        if os.geteuid() == 0:  # as which it refuses to run
            os.chown(self.folder, NOBODY, NOBODY)
            as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        setup = [*as_user, program("initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, cwd=self.folder, check=True, capture_output=True, timeout=120)
        self.command = [*as_user, program("postgres"), "-D", "data", "-h", self.host, "-p", self.port, "-k", ""]
        self._databases = 0

    def database(self):
        """The URL of a new one."""
        self._databases += 1
        self.sql(self._url("postgres"), f"CREATE DATABASE test{self._databases}")
        return self._url(f"test{self._databases}")

    def url_file(self):
        url = self.database()
        (file := self.folder / f"url{self._databases}").write_text(url)
        return file

    def sql(self, url, text):
        command = [program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", url]
        done = subprocess.run(command, input=text, check=True, capture_output=True, text=True, timeout=600)
        return done.stdout.strip()

    def stop(self, how=signal.SIGINT):
        """SIGINT is its fast shutdown, and SIGQUIT leaves it to recover as after a crash."""
        super().stop(how)

    def _url(self, name):
        return f"postgresql://postgres@{self.address}/{name}"

    def _is_up(self):
        return super()._is_up() and b"ready to accept connections" in self.log.read_bytes()

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server
