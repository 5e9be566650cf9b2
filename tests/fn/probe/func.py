"""A function for Fn's Python FDK that tells what it sees. Its body says what else to do."""

import json
import os
import time
from pathlib import Path

from fdk import response

WORKER = os.urandom(8).hex()


def handler(ctx, data=None):
    wish = json.loads(data.getvalue() or "{}")
    if wish.get("raise"):
        raise ValueError("as wished")
    if wish.get("exit"):
        os._exit(3)
    time.sleep(wish.get("sleep", 0))
    print(f"call {ctx.CallID()}", flush=True)
    status = Path("/proc/self/status")
    seen = {
        "worker": WORKER,
        "ids": [ctx.AppID(), ctx.FnID(), ctx.CallID()],
        "http": [ctx.Method(), ctx.RequestURL(), ctx.HTTPHeaders().get("x-own")],
        "config": {name: value for name, value in ctx.Config().items() if name.startswith(("FN_", "MY_"))},
        "user": [os.getuid(), os.getgid()],
        "capabilities": status.read_text().partition("CapBnd:")[2].split()[0] if status.exists() else None,
        "read_only": [folder for folder in ("/", "/tmp") if os.statvfs(folder).f_flag & os.ST_RDONLY],
        "writes_tmp": os.access("/tmp", os.W_OK),
    }
    headers = {"Content-Type": "application/json", "X-Own": "out"}
    return response.Response(ctx, json.dumps(seen), headers, wish.get("status", 200))
