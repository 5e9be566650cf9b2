import contextlib
import signal
import subprocess

import pytest

from fissile.environments.conformance.server import Client
from tests.builder.index import EXAMPLES
from tests.support.environments import build, load_error, outcome, serving, start, write
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

HANDLERS = """
    package main

    import ("context"; "net/http"; "os")

    func init() {
        if os.Getenv("PANIC") != "" { panic("at start") }
    }

    func Plain(w http.ResponseWriter, r *http.Request) { w.Write([]byte("ok")); w.(http.Flusher).Flush() }
    func WithContext(ctx context.Context, w http.ResponseWriter, r *http.Request) { Plain(w, r.WithContext(ctx)) }

    var Func http.HandlerFunc = Plain
    var Interface http.Handler = Func
    var Mux = func() *http.ServeMux { mux := http.NewServeMux(); mux.Handle("/", Func); return mux }()
    var Number = 1
"""
FAULTY = """
    package main

    import ("fmt"; "io"; "net/http"; "os"; "syscall")

    var earlier http.ResponseWriter
    var kept []*os.File
    var release = make(chan bool)

    func Faulty(w http.ResponseWriter, r *http.Request) {
        write := func(parts ...string) { for _, part := range parts { io.WriteString(w, part) } }
        if length := r.URL.Query().Get("length"); length != "" { w.Header().Set("Content-Length", length) }
        switch r.URL.Path {
        case "/write": write("ab", "cd")
        case "/panic": write("abcd"); panic("after the body")
        case "/keep": earlier = w; write("kept", r.Header.Get("Fissile-Agent"))
        case "/late": _, err := earlier.Write([]byte("late")); fmt.Fprint(w, err != nil)
        case "/early": write("abcd"); w.(http.Flusher).Flush(); <-release
        case "/release": close(release)
        case "/close": os.Stdout.Close()
        case "/hijack":
            connection, _, _ := w.(http.Hijacker).Hijack()
            io.WriteString(connection, "HTTP/1.1 200 OK\\r\\nConnection: close\\r\\n\\r\\nraw")
            connection.Close()
        case "/leak":
            syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 128, Max: 128})
            for {
                file, err := os.Open(os.DevNull)
                if err != nil { return }
                kept = append(kept, file)
            }
        }
    }
"""


WORKING = """
    package main

    import ("fmt"; "net/http"; "os"; "os/signal"; "syscall"; "time")

    var done = make(chan bool)

    func init() {
        if os.Getenv("LISTEN") == "" { go func() { select {} }(); return }
        stop := make(chan os.Signal, 1)
        signal.Notify(stop, syscall.SIGTERM)
        go func() { <-stop; time.Sleep(100 * time.Millisecond); fmt.Println("flushed") }()
    }

    func Working(w http.ResponseWriter, r *http.Request) {
        switch r.URL.Path {
        case "/start": go func() { <-done }()
        case "/end": done <- true
        case "/panic": panic("here")
        }
        rates, _ := os.ReadFile("rates.txt")
        fmt.Fprint(w, string(rates), " ", r.RemoteAddr, " ", r.TLS != nil)
    }
"""
PROGRAM = 'package main\nimport "fmt"\nfunc main() { fmt.Print("%s") }\n'


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    files = {"main.go": HANDLERS, "go.mod": b"\xef\xbb\xbfmodule example.com/handlers\r\n\r\ngo 1.19\r\n"}
    files |= {"faulty.go": FAULTY, "working.go": WORKING, "rates.txt": "1.08"}
    build("go", write(folder / "source", files), folder / "deploy")
    return folder / "deploy"


@pytest.mark.parametrize("symbol", ["Plain", "WithContext", "Func", "Interface", "Mux"])
def test_every_signature_is_served(plugin, symbol):
    with serving("go", plugin, symbol) as server:
        assert server.call().text == "ok"


def test_load_errors(plugin):
    with start("go") as server:
        assert "exports no Absent" in server.specialize(plugin, "Absent").json()["message"]
        assert "Number is a *int" in server.specialize(plugin, "Number").json()["message"]
    with start("go") as server:
        error = server.specialize(plugin, "Plain", variables={"PANIC": "1"}).json()
    assert (error["type"], error["message"], error["file"], error["line"]) == ("panic", "at start", "main.go", 6)
    assert "deploy Go source with --src" in load_error("go", HANDLERS)["message"]


def test_a_reply_that_goes_wrong_leaves_the_connection_to_the_next_call(plugin):
    failed = (500, "Internal Server Error\n")
    with serving("go", plugin, "Faulty") as server, contextlib.closing(Client(server.calls)) as client:
        assert outcome(client, "/write?length=2") == outcome(client, "/panic?length=4") == failed
        assert "the body has 4 bytes, but its Content-Length is 2" in server.log
        assert [outcome(client, path) for path in ("/keep", "/late")] == [(200, "kept"), (200, "true")]
        assert client.ask("HEAD", "/write", None, {}).headers["Content-Length"] == "4"
        assert outcome(client, "/write?length=4") == (200, "abcd")
        assert outcome(client, "/hijack") == (200, "raw")
        for length in (3, 5):
            with contextlib.closing(Client(server.calls)) as other:
                assert outcome(other, f"/write?length={length}") == "cut"


def test_a_handler_that_answers_early_is_running_until_it_returns(plugin):
    with serving("go", plugin, "Faulty") as server:
        answer = server.call(target="/early?length=4", headers={"Fissile-Agent": "t1"})
        assert (answer.text, answer.headers["Fissile-Agent"]) == ("abcd", "t1 more")
        assert server.control_request("GET", "/running").json()["calls"] == ["t1"]
        server.call(target="/release")
        wait_for(lambda: server.control_request("GET", "/running").json()["calls"] == [])


@pytest.mark.parametrize("path", ["/close", "/leak"])
def test_a_worker_without_output_or_descriptors_asks_to_be_replaced(plugin, path):
    with serving("go", plugin, "Faulty") as server:
        assert server.call(target=path, headers={"Fissile-Agent": "t1"}).headers["Fissile-Agent"] == "t1 retire"
        assert server.control_request("GET", "/info").status == 200


@pytest.mark.long
def test_a_lone_file_in_utf16_builds(tmp_path):
    source = write(tmp_path / "source", HANDLERS.replace('"ok"', '"grüß"').encode("utf-16"))
    (tmp_path / "deploy").mkdir()
    build("go", source, tmp_path / "deploy" / "plugin")  # As Fission's builders leave one.
    assert (tmp_path / "deploy" / "plugin").is_file()
    with serving("go", tmp_path / "deploy", "Plain") as server:
        assert server.call().text == "grüß"


def test_a_compile_error_names_its_line(tmp_path):
    source = write(tmp_path / "source", {"main.go": "package main\nvar x int = absent"})
    assert "main.go:2:13: undefined: absent" in build("go", source, tmp_path / "deploy", succeeds=False)
    lone = source / "main.go"
    assert "greet.go:2:13" in build("go", lone, tmp_path / "deploy", succeeds=False, FISSILE_SOURCE_NAME="greet.go")


def test_a_plugin_has_its_files_and_as_an_app_its_client(plugin):
    headers = {"X-Forwarded-For": "2001:db8::7", "X-Forwarded-Proto": "https"}
    for style, seen in [("app", "1.08 [2001:db8::7]:0 true"), ("", "1.08 @ false")]:
        with serving("go", plugin, "Working", style=style) as server:
            assert server.call(headers=headers).text == seen
            assert server.call(target="/panic").status == 500
            assert "\tworking.go:18" in server.log


def test_a_calls_goroutine_is_background_work(plugin):
    with serving("go", plugin, "Working", variables={"LISTEN": "1"}) as server:

        def background():
            return server.control_request("GET", "/running").json()["background"]

        server.call(target="/start")
        assert background() == ["the goroutine from working.go:16"]
        server.call(target="/end")
        wait_for(lambda: background() == [])
        server.process.send_signal(signal.SIGTERM)
        assert (server.process.wait(60), server.log) == (0, "flushed\n")


@pytest.mark.long
def test_a_goroutine_that_is_cut_is_logged(plugin):
    with serving("go", plugin, "Working") as server:
        server.call(target="/start")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert server.log.count("cut short") == server.log.count("cut short: the goroutine from working.go:16") == 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("files", "programs"),
    [
        ({"main.go": PROGRAM % "shop", "example/main.go": "package main\nbroken"}, ["shop"]),
        ({"shop.go": "package shop", "cmd/web/a.go": PROGRAM % "web", "cmd/job/a.go": PROGRAM % "job"}, ["job", "web"]),
        ({"src/api/a.go": PROGRAM % "api"}, ["api"]),
        ({"main.go": PROGRAM % "shop", "web/a.go": PROGRAM % "web", "Procfile": "web: bin/web\r\n"}, ["shop", "web"]),
    ],
)
def test_each_main_becomes_a_program_beside_its_files(tmp_path, files, programs):
    files = files | {"go.mod": "module example.com/shop/v2\n\ngo 1.19\n", "static/a.css": "p {}"}
    build("go", write(tmp_path / "source", files), code := tmp_path / "deploy")
    ran = {path.name: subprocess.check_output([path], text=True, timeout=60) for path in (code / "bin").iterdir()}
    assert ran == {name: name for name in programs}
    assert (code / "static/a.css").exists() and (code / programs[0]).exists()
    with start("go") as server:
        assert f"--command bin/{programs[0]}" in server.specialize(code).json()["message"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("main", "is_program"),
    [("func main() { println() }", True), ("func main() {\n}", False), ("/*\nfunc main() { println() }\n*/", False)],
)
def test_a_handler_beside_a_main_is_still_a_plugin(tmp_path, main, is_program):
    build("go", write(tmp_path / "source", {"a.go": HANDLERS, "b.go": f"package main\n{main}"}), tmp_path / "deploy")
    assert (tmp_path / "deploy/bin/function").is_file() == is_program
    with serving("go", tmp_path / "deploy", "Plain") as server:
        assert server.call().text == "ok"


@pytest.mark.long
def test_a_stale_go_sum_fails(tmp_path):
    example = EXAMPLES / "go" / "sizes"
    files = {name: (example / name).read_text() for name in ("main.go", "go.mod")}
    log = build("go", write(tmp_path / "source", files | {"go.sum": ""}), tmp_path / "deploy", succeeds=False)
    assert "missing go.sum entry" in log and "run 'go mod tidy'" in log
