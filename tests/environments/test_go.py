import contextlib

import pytest

from fissile.environments.conformance.server import Client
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


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    files = {"main.go": HANDLERS, "go.mod": b"\xef\xbb\xbfmodule example.com/handlers\r\n\r\ngo 1.19\r\n"}
    files["faulty.go"] = FAULTY
    (folder / "deploy").mkdir()
    build("go", write(folder / "source", files), folder / "deploy" / "plugin")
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
    build("go", source, tmp_path / "deploy")
    with serving("go", tmp_path / "deploy", "Plain") as server:
        assert server.call().text == "grüß"


def test_a_compile_error_names_its_line(tmp_path):
    source = write(tmp_path / "source", {"main.go": "package main\nvar x int = absent"})
    assert "main.go:2:13: undefined: absent" in build("go", source, tmp_path / "deploy", succeeds=False)
