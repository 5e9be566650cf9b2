"""Pulumi's language host for Python, as far as running a program goes, for machines that lack the real one.

Pulumi does not publish its own as a Go module. Like that one, this runs the program from its folder, with
that folder first on `sys.path`. The engine starts it with its own address as the last argument.
"""

import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pulumi
from pulumi.automation._server import LanguageServer
from pulumi.runtime.proto import language_pb2_grpc

LARGEST_MESSAGE = 400 << 20


class Host(LanguageServer):
    """The SDK's server for inline programs, given a program on disk."""

    def __init__(self, engine_address):
        super().__init__(self.run_program)
        self.engine_address = engine_address

    def Handshake(self, request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "the engine's address comes as an argument")

    def Run(self, request, context):
        self.info = request.info
        request.args[:] = [self.engine_address]
        return super().Run(request, context)

    def run_program(self):
        pulumi.runtime.settings.SETTINGS.root_directory = self.info.root_directory
        os.chdir(self.info.program_directory)
        sys.path.insert(0, self.info.program_directory)
        runpy.run_path(self.info.entry_point or ".", run_name="__main__")


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", LARGEST_MESSAGE)])
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(Host(sys.argv[-1]), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    with suppress(KeyboardInterrupt):  # how the engine stops its plugins
        server.wait_for_termination()
