"""The Bash environment's server: each call runs the function's script or program, with the body on its input.

The body and the output pass through temporary files. The status depends on how the program ends, so its output
cannot be sent earlier, and either may be larger than memory.
"""

import codecs
import contextlib
import fcntl
import json
import os
import queue
import re
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import IO, Any, NoReturn
from urllib.parse import unquote

BLOCK = 65536
FEATURES = ("variables", "shared", "echo", "running", "background", "exec", "proc")
SHUTDOWN_SECONDS = 5
DEFAULT_ENTRY_POINTS = ("main.sh", "main")
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
BINARY_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class LoadError(Exception):
    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.details = details


@dataclass(frozen=True)
class Function:
    command: list[str]
    variables: dict[str, str]
    folder: Path
    name: str
    is_app: bool


class ProcessGroups:
    """Each call is a process group, so that `kill 0` ends only its own jobs. None outlives the server.

    The server may be killed with no warning. So a shell is kept told of the groups, and ends them when its input ends.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._leaders: set[int] = set()
        self._left_by: dict[int, str] = {}  # the groups whose script has ended, with its name
        self._input = -1

    def watch(self) -> None:
        script = 'while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -KILL -- $groups 2> /dev/null'
        output, self._input = os.pipe()
        self._watcher = subprocess.Popen(["bash", "-c", script], stdin=output, process_group=0)
        os.close(output)

    def close(self) -> None:
        os.close(self._input)
        self._watcher.wait()

    def ended(self, leader: int, script: str) -> None:
        with self._lock:
            self._left_by[leader] = script
        self.update()

    def background(self) -> list[str]:
        self.update()
        with self._lock:
            return [f"a job of {script}" for script in self._left_by.values()]

    def stop(self) -> None:
        """Leaves scripts and their jobs the time to run their traps."""
        for name in self.background():
            print(f"the worker is stopping, so background work is cut short: {name}", file=sys.stderr, flush=True)
        for leader in self._leaders:
            with contextlib.suppress(OSError):
                os.killpg(leader, signal.SIGTERM)
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        while self._leaders and time.monotonic() < deadline:
            time.sleep(0.01)
            self.update()

    def update(self, *started: int) -> None:
        """Also forgets the groups that are empty, as another program may get their numbers."""
        with self._lock:
            leaders = {leader for leader in (*self._leaders, *started) if self._exists(leader)}
            self._left_by = {leader: script for leader, script in self._left_by.items() if leader in leaders}
            if leaders != self._leaders:
                self._leaders = leaders
                with contextlib.suppress(BrokenPipeError):
                    os.write(self._input, " ".join(f"-{leader}" for leader in leaders).encode() + b"\n")

    def _exists(self, leader: int) -> bool:
        try:
            os.killpg(leader, 0)
        except OSError:
            return False
        return True


functions: dict[str, Function] = {}
groups = ProcessGroups()
endings: queue.SimpleQueue[list[str] | None] = queue.SimpleQueue()  # a command to run, or None to stop


def code_of(spec: dict[str, Any]) -> Path:
    """A lone file is copied to the user's name for it, so that the shell's messages have that name."""
    code = Path(spec.get("filepath") or "/userfunc/user").absolute()
    if not code.exists():
        raise LoadError(f"there is no code at {code}")
    # On a shared worker, lone files lie side by side under their functions' UIDs. Each gets a folder to work in.
    is_shared = code.name == (spec.get("FunctionMetadata") or {}).get("uid")
    if code.is_file() and (spec.get("filename") or is_shared):
        named = Path(tempfile.mkdtemp() if is_shared else code.parent, Path(spec.get("filename") or code).name)
        with contextlib.suppress(OSError), named.open("xb") as copy, code.open("rb") as source:
            shutil.copyfileobj(source, copy)
            named.chmod(0o755)
            return named
    return code


def locate(code: Path, entry_point: str) -> Path:
    if not code.is_dir():
        return code
    names = sorted(path.name for path in code.iterdir() if path.is_file() and path.name != "build.sh")
    for name in [entry_point] if entry_point else names if len(names) == 1 else DEFAULT_ENTRY_POINTS:
        if (code / name).is_file():
            return code / name
    found = ", ".join(names[:10]) or "none"
    raise LoadError(f"the package has no file {entry_point or 'main.sh'} (it has {found}); set the entry point to one")


def command_for(file: Path, shown_as: str, path: str) -> list[str]:
    """The command that runs the file, even without its executable bit, or with the CRLF and BOM of Windows editors."""
    with file.open("rb") as source:
        start = source.read(BLOCK)
    if start.startswith(BINARY_MAGIC):
        if (system := "Linux" if start.startswith(b"\x7fELF") else "Darwin") != os.uname().sysname:
            raise LoadError(f"the program was built for {system}; build it for {os.uname().sysname}", file=shown_as)
        return [str(file if os.access(file, os.X_OK) else runnable_copy(file))]
    script = file
    if start.startswith((codecs.BOM_UTF8, *UTF16_MARKS)) or b"\r" in start or len(start) == BLOCK:
        saved = file.read_bytes()
        if (text := as_unix_text(saved)) != saved:
            script, start = runnable_copy(file), text[:BLOCK]
            script.write_bytes(text)
    first_line = start.partition(b"\n")[0]
    if b"\0" in first_line or start[1:2] == b"\0":
        raise LoadError("the file is neither a program nor UTF-8 text; save it as UTF-8", file=shown_as, line=1)
    interpreter = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else ["sh"]
    if interpreter and Path(interpreter[0]).name == "env" and interpreter[1:] in (["sh"], ["bash"]):
        del interpreter[0]
    if interpreter and Path(interpreter[0]).name not in ("sh", "ash", "bash"):
        names_another = Path(interpreter[0]).name == "env" and re.fullmatch(r"\w[\w.-]*", "".join(interpreter[1:2]))
        for program in interpreter[: 2 if names_another else 1]:
            if not shutil.which(program, path=path):
                raise LoadError(f"the script asks for {program}, which is not installed", file=shown_as, line=1)
        return [*interpreter, str(script)]
    if b"\0" not in start:  # Otherwise it carries an archive after its last command.
        check_syntax(script, shown_as)
    # Fission's `sh` is BusyBox, which takes much of Bash's syntax; Debian's takes none.
    bash = [shutil.which("bash") or "bash", *interpreter[1:]]
    return [*bash, str(file)] if script == file else [*bash, "-c", 'source "$1"', str(file), str(script)]


def as_unix_text(saved: bytes) -> bytes:
    text = saved.decode("utf-16").encode() if saved.startswith(UTF16_MARKS) else saved.removeprefix(codecs.BOM_UTF8)
    if b"\0" in text:  # It carries an archive after its last command.
        return text
    return text.replace(b"\r\n" if b"\n" in text else b"\r", b"\n")


def runnable_copy(file: Path) -> Path:
    copy = Path(shutil.copyfile(file, Path(tempfile.mkdtemp(), file.name)))
    copy.chmod(0o700)
    return copy


def check_syntax(script: Path, shown_as: str) -> None:
    check = ["bash", "-O", "extglob", "-n", str(script)]
    done = subprocess.run(check, capture_output=True, text=True, errors="replace", env=os.environ | {"LC_ALL": "C"})
    if done.returncode:
        report = done.stderr.replace(str(script), shown_as)
        place = re.search(r": line (\d+): (.*)", report)
        message, line = (place[2], int(place[1])) if place else (report, 1)
        raise LoadError(message, type="SyntaxError", file=shown_as, line=line, traceback=report)


def specialize(spec: dict[str, Any]) -> None:
    if (style := spec.get("style") or "") not in ("", "app"):
        raise LoadError(f"the style {style} is for Python and Node.js; in Bash, deploy a script or a command")
    code = code_of(spec)
    file = locate(code, "" if spec.get("envVersion") == 1 else spec.get("functionName") or "")
    variables = {"PATH": os.defpath, **os.environ, **(spec.get("variables") or {})}
    variables["PATH"] = os.pathsep.join(dict.fromkeys([variables["PATH"], str(file.parent), str(code)]))
    shown_as = file.name if file == code else os.path.relpath(file, code)
    command = command_for(file, shown_as, variables["PATH"])
    function = Function(command, variables, code.parent if file == code else code, shown_as, style == "app")
    functions[(spec.get("FunctionMetadata") or {}).get("uid", "")] = function


def prepare_command(spec: dict[str, Any]) -> None:
    code = code_of(spec)
    os.chdir(code if code.is_dir() else code.parent)
    os.environ.update(spec.get("variables") or {})
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path.cwd())])


def run_command(argv: list[str]) -> NoReturn:
    """Replaces this server. Only the main thread may reset the signals that Python ignores."""
    try:
        for name in ("control.sock", "call.sock"):
            Path(os.environ["FISSILE_SOCKET_DIR"], name).unlink()
        groups.close()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"{argv[0]}: {error}", file=sys.stderr, flush=True)
    os._exit(127)


def run(function: Function, variables: dict[bytes, bytes], body: IO[bytes], output: IO[bytes]) -> int:
    """Runs one call, and returns its exit status. What a background job prints after that goes to the log."""
    process = subprocess.Popen(
        function.command, stdin=body, stdout=subprocess.PIPE, env=variables, cwd=function.folder, process_group=0
    )
    assert process.stdout
    pipe = process.stdout.fileno()
    try:
        groups.update(process.pid)
        waiting = select.poll()
        waiting.register(pipe)
        while process.poll() is None:
            if waiting.poll(20):
                if not (data := os.read(pipe, BLOCK)):
                    return process.wait()
                output.write(data)
        unread = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
        output.write(os.read(pipe, unread))
        if waiting.poll(0) != [(pipe, select.POLLHUP)]:
            threading.Thread(target=log_the_rest, args=(os.dup(pipe),), daemon=True).start()
        return process.returncode
    finally:
        process.stdout.close()
        process.wait()
        groups.ended(process.pid, function.name)


def log_the_rest(pipe: int) -> None:
    with open(pipe, "rb", buffering=0) as rest:
        while data := rest.read(BLOCK):
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()


def header_variables(headers: Message) -> dict[bytes, bytes]:
    """Each header as Fission names it, with its hyphens, and with underscores, which a shell can expand."""
    variables: dict[bytes, bytes] = {}
    for name, value in headers.items():
        # `Proxy` would become HTTP_PROXY, and steer the function's own requests. A name with an underscore would
        # spoof the same name with hyphens, which the router vouches for.
        if name.lower() != "proxy" and re.fullmatch(r"[A-Za-z0-9-]+", name):
            for key in (name, name.replace("-", "_")):
                variables.setdefault(f"HTTP_{key.upper()}".encode(), value.encode("latin-1"))
    return variables


def cgi_variables(target: str, headers: Message) -> dict[str, str]:
    """What an app's script gets besides, from the headers that the router vouches for."""
    path, _, query = target.partition("?")
    prefix, is_secure = headers.get("X-Forwarded-Prefix", ""), headers["X-Forwarded-Proto"] == "https"
    host = re.fullmatch(r"(.*?)(?::(\d+))?", headers.get("Host", ""), re.DOTALL)
    assert host
    return {
        "REQUEST_URI": prefix + target,
        "SCRIPT_NAME": unquote(prefix, "latin-1"),
        "PATH_INFO": unquote(path.replace("%00", "%2500"), "latin-1"),  # No variable can hold a zero byte.
        "QUERY_STRING": query,
        "CONTENT_TYPE": headers.get("Content-Type", ""),
        "REMOTE_ADDR": headers.get("X-Forwarded-For", "127.0.0.1").partition(",")[0].strip(),
        "REQUEST_SCHEME": "https" if is_secure else "http",
        "SERVER_NAME": host[1],
        "SERVER_PORT": host[2] or ("443" if is_secure else "80"),
    } | ({"HTTPS": "on"} if is_secure else {})


class Handler(BaseHTTPRequestHandler):
    protocol_version = default_request_version = "HTTP/1.1"
    wbufsize = BLOCK
    token: str | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def log_message(self, format: str, *args: Any) -> None:
        """The log belongs to the function."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def handle_expect_100(self) -> bool:
        super().handle_expect_100()
        self.wfile.flush()
        return True

    def serve(self) -> None:
        self.token = self.headers["Fissile-Agent"]
        del self.headers["Fissile-Agent"]
        with tempfile.TemporaryFile() as body:
            try:
                self.spool(body)
            except ValueError:
                self.send_error(400)
                return
            length = body.tell()
            body.seek(0)
            self.route(body, length)

    def route(self, body: IO[bytes], length: int) -> None:
        self.call(body, length)

    def spool(self, body: IO[bytes]) -> None:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            self.copy(body, int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(BLOCK).partition(b";")[0], 16):
            self.copy(body, size)
            self.rfile.readline(BLOCK)
        while self.rfile.readline(BLOCK).strip():
            pass  # Trailers.

    def copy(self, body: IO[bytes], size: int) -> None:
        while size > 0:
            if not (data := self.rfile.read(min(size, BLOCK))):
                raise ConnectionError("the caller hung up")
            size -= body.write(data)

    def call(self, body: IO[bytes], length: int) -> None:
        held = list(functions.values())
        function = held[0] if len(held) == 1 else functions.get(self.headers.get("X-Fission-Function-Uid", ""))
        if function is None:
            self.respond(404 if held else 500, b"no such function is loaded\n")
            return
        request = {"REQUEST_METHOD": self.command, "REQUEST_URI": self.path, "CONTENT_LENGTH": str(length)}
        if function.is_app:
            request |= cgi_variables(self.path, self.headers)
        variables = header_variables(self.headers)  # First, so that no caller replaces a variable of the function.
        variables |= {os.fsencode(key): os.fsencode(value) for key, value in function.variables.items()}
        variables |= {key.encode(): value.encode("latin-1") for key, value in request.items()}
        with tempfile.TemporaryFile() as output:
            try:
                status = run(function, variables, body, output)
                failure = f"the function ended with status {status}" if status else ""
            except (OSError, ValueError) as error:
                failure = str(error)
            if failure:
                print(failure, file=sys.stderr)
                self.respond(500, b"Internal Server Error\n")
                return
            size = output.seek(0, os.SEEK_END)
            output.seek(0)
            self.send_head(200, guess_type(output.read(512)), size)
            if self.command != "HEAD":
                output.seek(0)
                shutil.copyfileobj(output, self.wfile, BLOCK)

    def obey(self, action: Callable[[dict[str, Any]], None], text: bytes) -> bool:
        try:
            action(json.loads(text))
        except Exception as error:
            print(error, file=sys.stderr)
            details = getattr(error, "details", {})
            self.respond_json(500, {"type": type(error).__name__, "message": str(error), **details})
            return False
        self.respond_json(200, {})
        return True

    def respond_json(self, status: int, body: object) -> None:
        self.respond(status, json.dumps(body).encode(), "application/json")

    def respond(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_head(status, content_type, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_head(self, status: int, content_type: str, length: int) -> None:
        self.send_response_only(status)
        if self.token:
            self.send_header("Fissile-Agent", self.token)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        self.end_headers()


def pass_proc() -> None:
    """Lets a pod's agent measure this container's processes."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as agent:
        agent.connect(f"{os.environ['FISSILE_SOCKET_DIR']}/proc.sock")
        proc = os.open("/proc", os.O_RDONLY)
        try:
            socket.send_fds(agent, [b"."], [proc])
        finally:
            os.close(proc)


class ControlHandler(Handler):
    def route(self, body: IO[bytes], length: int) -> None:
        match self.command, self.path:
            case "GET", "/info":
                self.respond_json(200, {"protocol": 1, "features": FEATURES})
            case "GET", "/running":
                # A script has ended before its reply begins.
                self.respond_json(200, {"calls": [], "background": groups.background()})
            case "POST", "/proc":
                pass_proc()
                self.respond_json(200, {})
            case "POST", "/exec":
                if self.obey(prepare_command, text := body.read()):
                    self.wfile.flush()
                    endings.put(json.loads(text)["argv"])
            case "POST", "/v2/specialize":
                self.obey(specialize, body.read())
            case "POST", "/exit":
                with contextlib.suppress(OSError):
                    self.respond_json(200, {})
                    self.wfile.flush()
                with contextlib.suppress(OSError):
                    os.killpg(os.getpid(), signal.SIGKILL)
                os._exit(0)
            case _:
                self.respond_json(404, {})


class FissionHandler(Handler):
    disable_nagle_algorithm = True

    def route(self, body: IO[bytes], length: int) -> None:
        match self.command, self.path:
            case "GET", "/healthz":
                self.respond_json(200, {})
            case "POST", "/specialize":
                self.obey(specialize, b"{}")
            case "POST", "/v2/specialize":
                self.obey(specialize, body.read())
            case _:
                self.call(body, length)


def guess_type(start: bytes) -> str:
    if re.match(rb"\s*<(!doctype html|html|head|body|h1|div|p)[\s>]", start, re.IGNORECASE):
        return "text/html; charset=utf-8"
    return "application/octet-stream" if re.search(rb"[\0-\x08\x0e-\x1a]", start) else "text/plain; charset=utf-8"


def listen_at(path: Path, handler: type[Handler]) -> None:
    path.unlink(missing_ok=True)
    mask = os.umask(0)  # The agent may be another user; the folder decides who gets this far.
    server = socketserver.ThreadingUnixStreamServer(str(path), handler)
    os.umask(mask)
    threading.Thread(target=server.serve_forever, args=(3600,)).start()


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: endings.put(None))
    groups.watch()
    socketserver.ThreadingMixIn.daemon_threads = True
    socketserver.TCPServer.allow_reuse_address = True
    socketserver.TCPServer.request_queue_size = 4096
    if folder := os.environ.get("FISSILE_SOCKET_DIR"):
        Path(folder, "control.sock").unlink(missing_ok=True)
        listen_at(Path(folder, "call.sock"), Handler)
        listen_at(Path(folder, "control.sock"), ControlHandler)
    else:
        server = socketserver.ThreadingTCPServer(("", int(os.environ.get("PORT") or 8888)), FissionHandler)
        threading.Thread(target=server.serve_forever, args=(3600,)).start()
    while True:
        try:
            argv = endings.get(timeout=1)  # An endless wait would miss a signal that came just before it.
        except queue.Empty:
            groups.update()
            continue
        if argv:
            run_command(argv)
        groups.stop()
        os._exit(0)


if __name__ == "__main__":
    main()
