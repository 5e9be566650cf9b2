import os
import subprocess

from flask import request

VARIABLE = os.environ.get("PROBE_VARIABLE", "")


def main():
    value = request.headers.get("X-Value")
    match request.headers["X-Probe"]:
        case "request":
            return f"{request.method} {request.environ['REQUEST_URI']} {value}"
        case "echo":
            return request.get_data()
        case "variable":
            return VARIABLE
        case "log":
            print(value)
        case "fail":
            raise RuntimeError(value)
        case "shell":
            subprocess.run(["sh", value], check=True)
    return "done"
