"""Stands in for Pulumi's language host for Python, which is not published as a Go module.

Like the real one, it finds the virtualenv from the project's root, and has that Python run Pulumi's own exec script,
which lies beside the CLI. The engine starts it with its own address as the last argument.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
from pulumi.runtime.proto import language_pb2, language_pb2_grpc

ERROR_WAS_SHOWN = 32  # the exec script's exit code


class Host(language_pb2_grpc.LanguageRuntimeServicer):
    def __init__(self, engine_address):
        self.engine_address = engine_address

    def GetPluginInfo(self, request, context):
        return language_pb2.pulumi_dot_plugin__pb2.PluginInfo()

    def GetRequiredPackages(self, request, context):
        """The harness has built the provider, and the engine must not download the SDK's version."""
        return language_pb2.GetRequiredPackagesResponse()

    def About(self, request, context):
        return language_pb2.AboutResponse()

    def Run(self, request, context):
        variables = os.environ | {
            "PULUMI_CONFIG": json.dumps(dict(request.config)),
            "PULUMI_CONFIG_SECRET_KEYS": json.dumps(list(request.configSecretKeys)),
        }
        python = os.environ.get("PULUMI_PYTHON_CMD", "python3")
        if option := dict(request.info.options).get("virtualenv"):
            virtualenv = Path(request.info.root_directory, option)
            if not (python := virtualenv / "bin/python").exists():
                return language_pb2.RunResponse(error=f"{virtualenv} is not a virtual environment")
            variables["PATH"] = f"{python.parent}{os.pathsep}{variables['PATH']}"
        flags = {
            "monitor": request.monitor_address,
            "engine": self.engine_address,
            "project": request.project,
            "root_directory": request.info.root_directory,
            "stack": request.stack,
            "pwd": request.pwd,
            "dry_run": json.dumps(request.dryRun),
            "parallel": str(request.parallel),
            "organization": request.organization,
        }
        script = Path(shutil.which("pulumi")).resolve().with_name("pulumi-language-python-exec")
        words = [f"--{flag}={value}" for flag, value in flags.items() if value]
        code = subprocess.call([python, "-u", script, *words, request.info.entry_point, *request.args], env=variables)
        if code in (0, ERROR_WAS_SHOWN):
            return language_pb2.RunResponse(bail=bool(code))
        return language_pb2.RunResponse(error=f"program exited with non-zero exit code: {code}")


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(4))
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(Host(sys.argv[-1]), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    with suppress(KeyboardInterrupt):  # how the engine stops its plugins
        server.wait_for_termination()
