"""Which of the machine's paths a sandbox gets."""

from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.node import options
from fissile.workers.local.sandbox import allowlist, bubblewrap, mounts
from fissile.workers.local.sandbox.mounts import Mounts


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("tool", "shown", "hidden"),
    [
        (".pyenv/shims/python3", [".pyenv/versions/3.12/bin/python3", ".pyenv/libexec/pyenv"], [".netrc"]),
        (".nvm/versions/node/v22/bin/node", [".nvm/versions/node/v22/lib/node_modules/npm/x"], [".nvm/.npmrc"]),
        (".local/share/uv/python/3.13/bin/python3", [".local/share/uv/python/3.13/lib/x"], [".local/share/uv/auth"]),
        ("conda/bin/python3", ["conda/ssl/cacert.pem", "conda/share/x"], ["conda/.condarc", "conda/conda-meta/state"]),
        ("sdk/go/bin/go", ["sdk/go/src/runtime/proc.go", "sdk/go/VERSION"], ["sdk/notes"]),
        ("brew/bin/ruby", ["brew/Cellar/ruby/x", "brew/opt/x"], ["brew/var/postgres"]),
        (".local/bin/node", [".local/lib/node_modules/x"], [".local/share/keyrings/x", ".local/bin/deploy"]),
        ("bin/make", [], ["bin/deploy", "share/x", "lib/mine.py"]),
        ("project/bin/python3", ["project/pyvenv.cfg", "project/lib/x"], ["project/.env", "project/.git/config"]),
    ],
)
def test_an_installation_is_shown_without_what_lies_beside_it(tmp_path, monkeypatch, tool, shown, hidden):
    make(tmp_path, tool, *shown, *hidden)
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str((tmp_path / tool).parent))
    paths = allowlist.programs(["/bin/sh"])
    seen = [name for name in (tool, *shown, *hidden) if any(map((tmp_path / name).is_relative_to, paths))]
    assert seen == [tool, *shown]


def test_links_are_made_again_and_what_is_hidden_is_covered(tmp_path):
    root = tmp_path.resolve()
    make(root, "real/file", "real/key", "real/home/token", "real/home/cache/x", "elsewhere/key")
    (root / "link").symlink_to("real")
    (root / "loop").symlink_to("loop")
    wanted = {"link": "ro", "link/file": "ro", "real/key": "hidden", "real/home": "hidden", "real/home/cache": "ro"}
    wanted |= {"elsewhere/key": "hidden", "loop": "ro", "absent": "rw", "/proc/self": "ro", "/run": "ro", "/": "ro"}
    words = mounts.arguments([(root / name, access) for name, access in wanted.items()], {})
    assert (
        " ".join(words)
        .replace(f"{root}/", "")
        .endswith(
            "--ro-bind-try real real --tmpfs real/home --ro-bind-try real/home/cache real/home/cache "
            "--ro-bind /dev/null real/key --symlink real link --remount-ro real/home"
        )
    )
    assert words.count("--ro-bind-try") == 2


def test_settings_that_not_everyone_may_read_are_private(tmp_path):
    make(tmp_path, "certs/public.pem", "certs/key.pem", "certs/closed/x")
    for name, mode in {"": 0o755, "public.pem": 0o644, "key.pem": 0o640, "closed": 0o700}.items():
        (tmp_path / "certs" / name).chmod(mode)
    assert {path.name for path in allowlist.private_among([tmp_path / "certs"])} == {"key.pem", "closed"}


def test_a_build_gets_the_files_that_the_nodes_variables_name():
    variables = {"SSL_CERT_FILE": "/a", "GOPROXY": "file:///b,https://c/d", "KUBECONFIG": "/e", "PIP_INDEX_URL": "f"}
    assert {Path("/a"), Path("/b")} <= (named := set(allowlist.named_for_builds(variables)))
    assert not {Path("/d"), Path("/e"), Path("f")} & named


def test_a_replaced_resolver_file_is_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(bubblewrap, "NETWORK_FILES", [tmp_path / "absent", file := tmp_path / "resolv.conf"])
    (copies := tmp_path / "copies").mkdir()
    for text in ("nameserver 127.0.0.53", "nameserver 127.0.0.54"):
        file.write_text(text)
        bubblewrap.copy_network_files(copies)
        assert {copy.name: copy.read_text() for copy in copies.iterdir()} == {"resolv.conf": text}


@pytest.mark.parametrize(
    ("words", "told"),
    [
        *(([word], "no such path") for word in ("/no/such", ":rw", "/usr:/elsewhere", "/usr\0")),
        *(([word], "has its own") for word in ("/", "/dev/null")),
        (["HOME/logs:rw"], "the node's state is there"),
        (["/usr"] * 65, "over 64 mounts"),
    ],
)
def test_a_mount_that_will_not_do(tmp_path, words, told):
    make(tmp_path, "logs")
    with pytest.raises(UserError, match=told):
        Mounts.given([word.replace("HOME", str(tmp_path)) for word in words], tmp_path, [])


def test_flags_win_over_variables():
    variables = {"FISSILE_MOUNTS": "/a, /b:rw,", "FISSILE_TRUST_CODE": "1"}
    assert (read := options.read(variables, None, None, None)).mounts == ("/a", "/b:rw") and read.trusts_code
    assert (read := options.read(variables, None, None, None, ["/c"], False)).mounts == ("/c",) and not read.trusts_code
    with pytest.raises(UserError, match="FISSILE_TRUST_CODE is 'maybe'"):
        options.read({"FISSILE_TRUST_CODE": "maybe"}, None, None, None)
