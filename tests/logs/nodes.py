"""A node's log folders, written as a runtime and the kubelet would."""

import json
import re
from datetime import UTC, datetime

from fissile.services.logs.collector import Collector
from fissile.services.logs.spool import Spool


def stamp(at):
    return f"{datetime.fromtimestamp(at // 10**9, UTC):%Y-%m-%dT%H:%M:%S}.{at % 10**9:09}Z"


def cri(at, data, stream="stdout", whole=True):
    return f"{stamp(at)} {stream} {'F' if whole else 'P'} ".encode() + data + b"\n"


def docker(at, data, stream="stdout", whole=True):
    return json.dumps({"log": data.decode() + "\n" * whole, "stream": stream, "time": stamp(at)}).encode() + b"\n"


class Container:
    def __init__(self, root, namespace, pod, name):
        self.path = root / "pods" / f"{namespace}_{pod}" / name / "0.log"
        self.path.parent.mkdir(parents=True)
        self.path.touch()
        self.link = root / "containers" / f"{pod}_{namespace}_{name}-{'a' * 64}.log"
        self.link.symlink_to(self.path)
        self._rotations = 0

    def write(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def rotate(self):
        self._rotations += 1
        old = self.path.rename(f"{self.path}.20260101-{self._rotations:06}")
        self.path.touch()
        return old

    def remove(self):
        self.link.unlink()
        for path in self.path.parent.iterdir():
            path.unlink()


class Node:
    def __init__(self, root):
        (root / "containers").mkdir()
        self.root, self.functions, self.collector, self._now = root, {}, None, 0
        self.restart()

    def container(self, namespace="team", pod="worker", name="python", uid="uid-1"):
        if uid:
            self.functions[namespace, pod] = ("hello", uid)
        return Container(self.root, namespace, pod, name)

    def restart(self):
        if self.collector:
            self.collector.close()
        self.spool = Spool(self.root / "state" / "buffer", 8 << 20)
        self.collector = Collector(
            self.root / "containers", self.root / "state", self.spool, lambda *names: self.functions.get(names[:2])
        )

    def glance(self):
        """One turn, with no time passing."""
        self.collector.collect(self._now)

    def settle(self):
        quiet = 0
        while quiet < 4:
            self._now += 1
            quiet = 0 if self.collector.collect(self._now) else quiet + 1

    def texts(self):
        self.settle()
        points = b"".join(self.spool.oldest(8 << 20).values()).decode()
        return re.findall(r'(?s),log="(.*?)" \d+\n', points)
