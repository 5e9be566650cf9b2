import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.harness.shell import ROOT


@pytest.fixture(scope="session")
def script():
    spec = importlib.util.spec_from_file_location("preview", ROOT / ".github/scripts/preview.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def comments(monkeypatch):
    """The comments of pull request 7, behind the three calls of GitHub's API that concern them."""
    stored = []

    class GitHub(BaseHTTPRequestHandler):
        def answer(self):
            assert self.headers["Authorization"] == "Bearer token"
            url = urlsplit(self.path)
            sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            match self.command, *url.path.removeprefix("/repos/team/fissile/issues/").split("/"):
                case "GET", "7", "comments":
                    size, page = (int(parse_qs(url.query)[key][0]) for key in ("per_page", "page"))
                    reply = stored[(page - 1) * size : page * size]
                case "POST", "7", "comments":
                    reply = {"id": len(stored), "user": {"login": "github-actions[bot]"}, **sent}
                    stored.append(reply)
                case "PATCH", "comments", number:
                    reply = stored[int(number)]
                    reply.update(sent)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(reply).encode())

        do_GET = do_POST = do_PATCH = answer

    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_REPOSITORY", "team/fissile")
        monkeypatch.setenv("GITHUB_TOKEN", "token")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield stored
        server.shutdown()
