"""Packages with an installed library, which says what it saw as it was imported."""

import io
import random
import re
import zipfile

from fissile.client.packaging import archives
from fissile.client.packaging.packing import Packed
from fissile.model.kinds import PACKAGE

LIBRARY = """
import ctypes, logging, os, pathlib, random, sys, threading
HERE = pathlib.Path(__file__).parents[1]
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p

def mounted(variable, default):
    return {path.name: path.read_text() for path in pathlib.Path(os.environ.get(variable, default)).glob("*/*/*")}

SAW = {
    "files": sorted(path.name for path in HERE.iterdir()),
    "secrets": mounted("FISSILE_SECRETS_DIR", "/secrets"),
    "configs": mounted("FISSILE_CONFIGS_DIR", "/configs"),
    "variables": {name: (getenv(name.encode()) or b"").decode() for name in ("TABLES_MODE", "TOKEN")},
    "folder": os.path.relpath(os.getcwd(), HERE),
    "importer": "main" in sys.modules and "shop" in logging.root.manager.loggerDict,
    "main_thread": threading.current_thread() is threading.main_thread(),
}
AHEAD = any(type(finder).__name__ == "Pause" for finder in sys.meta_path)
RANDOM = random.random()
THREAD = threading.Thread(target=threading.Event().wait, daemon=True)
THREAD.start()
"""
HANDLER = """
import logging
log = logging.getLogger("shop")
import tables

def main():
    facts = {{"version": {!r}, "thread": tables.THREAD.is_alive()}}
    return {{"saw": tables.SAW | facts, "ahead": tables.AHEAD, "random": tables.RANDOM}}
"""


def ballast(seed=0):
    return random.Random(seed).randbytes(1100 * 1024)


def installed(name, files):
    record = "".join(f"{path},,{len(content)}\n" for path, content in files.items())
    return files | {f"{name}-1.0.dist-info/RECORD": f"{record}{name}-1.0.dist-info/RECORD,,\n"}


def tables(seed=0, code=LIBRARY):
    return installed("tables", {"tables/__init__.py": code, "tables/data.bin": ballast(seed)})


def package(version="one", library=None, own=None):
    return zipped((library or tables()) | {"main.py": HANDLER.format(version)} | (own or {}))


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name), text)
    return content.getvalue()


def set_package(site, name, content):
    archive = archives.store(site.api, site.namespace, Packed(name, io.BytesIO(content)))
    site.patch(PACKAGE, name, spec={"deployment": {"literal": None} | archive})
    site.loaded(name)


def deploy(site, environment, content, **spec):
    """Each of its calls is a cold start, once the worker of its trial has been used up."""
    archive = archives.store(site.api, site.namespace, Packed("heavy", io.BytesIO(content)))
    name = site.deploy(environment, archive=archive, onceOnly=True, **spec)
    site.call(name)
    return name


def waiting(metrics, namespace):
    """How many preloaded workers the executor's metrics count."""
    found = re.findall(rf'^fissile_preloaded_workers{{namespace="{namespace}"}} (\d+)', metrics, re.MULTILINE)
    return sum(map(int, found))
