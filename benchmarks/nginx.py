"""nginx as one process, with keep-alive on both sides and no access log."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.load import Target
from benchmarks.processes import accepts, free_port, program, running

_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off; keepalive_requests 100000000;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  {upstream}
  server {{ listen 127.0.0.1:{port} backlog=4096; location / {{ {action} }} }}
}}
"""
# By default nginx would put large bodies on disk, and move them in pieces of a few kB.
_STREAMING = """
client_max_body_size 0; proxy_request_buffering off; proxy_buffering off;
client_body_buffer_size 256k; proxy_buffer_size 256k; proxy_buffers 4 256k;
"""


@contextlib.contextmanager
def baseline(folder: Path) -> Iterator[Target]:
    with answering(folder) as backend, proxying(folder, backend.url.removeprefix("http://")) as proxy:
        yield proxy


def answering(folder: Path) -> contextlib.AbstractContextManager[Target]:
    return _nginx(folder, "", "return 200 hello;")


def proxying(folder: Path, server: str, *, streams: bool = False) -> contextlib.AbstractContextManager[Target]:
    """`server` is `host:port` or `unix:path`."""
    upstream = f"upstream backend {{ server {server}; keepalive 512; keepalive_requests 100000000; }}"
    action = 'proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";'
    return _nginx(folder, upstream, action + _STREAMING * streams)


@contextlib.contextmanager
def _nginx(folder: Path, upstream: str, action: str) -> Iterator[Target]:
    port = free_port()
    prefix = folder / f"nginx-{port}"
    prefix.mkdir()
    (prefix / "nginx.conf").write_text(_CONFIG.format(port=port, upstream=upstream, action=action))
    command = [program("nginx"), "-p", str(prefix), "-c", "nginx.conf", "-e", "stderr"]
    with running(command, prefix / "log", lambda: accepts(port)) as pid:
        yield Target(f"http://127.0.0.1:{port}", {"nginx": [pid]})
