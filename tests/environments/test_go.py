import pytest

from tests.support.environments import build, load_error, serving, start, write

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


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("go")
    files = {"main.go": HANDLERS, "go.mod": b"\xef\xbb\xbfmodule example.com/handlers\r\n\r\ngo 1.19\r\n"}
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


def test_a_compile_error_names_its_line(tmp_path):
    source = write(tmp_path / "source", {"main.go": "package main\nvar x int = absent"})
    assert "main.go:2:13: undefined: absent" in build("go", source, tmp_path / "deploy", succeeds=False)
