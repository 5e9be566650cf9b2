"""Makes Node and Python servers listen on loopback where they ask for every address, as most do by default.

It is for a system on which `ports` cannot close a listener, and would have to refuse it. That check still follows.
"""

from pathlib import Path

from fissile.model.resources.variables import OPEN_PORT_VARIABLE

# Node keeps this method for those who wrap it. Every form of `listen` has been resolved by then.
_NODE = """
const { prototype } = require("node:net").Server;
const listen = prototype._listen2;
prototype._listen2 = function (address, port, family, ...rest) {
  const isEvery = port >= 0 && (!address || address === "0.0.0.0" || address === "::");
  return listen.call(this, isEvery ? "127.0.0.1" : address, port, isEvery ? 4 : family, ...rest);
};
"""
_PYTHON = """
import importlib.machinery, importlib.util, os, socket, sys

def bind(self, address, bind=socket.socket.bind):
    loopback = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}.get(self.family)
    if loopback and self.type == socket.SOCK_STREAM and address[0] in ("", "0", "0.0.0.0", "::"):
        address = (loopback, *address[1:])
    bind(self, address)

socket.socket.bind = bind
# The interpreter may have a file of this name too, as Homebrew's does.
others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if hidden := importlib.machinery.PathFinder.find_spec(__name__, others):
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
"""
_SHELL = f"""
if [ "${OPEN_PORT_VARIABLE}" != true ]; then
    export NODE_OPTIONS="--require \\"$2/loopback/listen.cjs\\" $NODE_OPTIONS"
    export PYTHONPATH="$2/loopback${{PYTHONPATH:+:$PYTHONPATH}}"
fi
"""


def install(socket_dir: Path) -> str:
    """Returns what the command's shell must run first, with that folder as its `$2`."""
    (folder := socket_dir / "loopback").mkdir()
    (folder / "listen.cjs").write_text(_NODE)
    (folder / "sitecustomize.py").write_text(_PYTHON)
    return _SHELL
