"""The manual names files that exist, and explains every condition reason that the source sets."""

import ast
import re
from collections import defaultdict

from tests.harness.shell import ROOT

SOURCE = ROOT / "runtime/fissile"
# Packages that set conditions. In others, a `reason` is that of an HTTP or Kubernetes error.
REPORTING = ("agent/builds", "control", "dispatch", "model", "multinode", "services", "workers")
NOT_REPORTING = ("services/api", "services/archives", "services/logs", "services/webhook")


def test_cited_paths_exist():
    cited = {
        (page.name, path)
        for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
        for path in re.findall(r"`((?:tests|runtime|components|benchmarks|tools|infra)/[\w./-]*)`", page.read_text())
        if not re.search(r"\b(NAME|KIND|ROLE)\b", path)
    }
    # That page's tables leave out `tests/`.
    claims = re.findall(r"`(\w+/\w+\.py)`", (ROOT / "docs/operate/security.md").read_text())
    assert claims
    cited |= {("security.md", f"tests/{path}") for path in claims}
    assert sorted((page, path) for page, path in cited if not (ROOT / path).exists()) == []


def parameters(definition):
    """Of a function, or of a class's constructor."""
    if isinstance(definition, ast.ClassDef):
        if init := next((node for node in definition.body if getattr(node, "name", "") == "__init__"), None):
            return parameters(init)
        return [node.target.id for node in definition.body if isinstance(node, ast.AnnAssign)]
    return [one.arg for one in definition.args.args if one.arg not in ("self", "cls")]


def reasons_in(trees):
    """The CamelCase literals that are passed for a parameter named `reason`. Computed reasons are not found."""
    nodes, positions = [node for tree in trees for node in ast.walk(tree)], defaultdict(set)
    for node in nodes:
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and "reason" in parameters(node):
            positions[node.name].add(parameters(node).index("reason"))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        at = positions[getattr(call.func, "id", None) or getattr(call.func, "attr", None)]
        given = [one for index, one in enumerate(call.args) if index in at]
        for value in given + [keyword.value for keyword in call.keywords if keyword.arg == "reason"]:
            for one in (value.body, value.orelse) if isinstance(value, ast.IfExp) else (value,):
                if isinstance(one, ast.Constant) and re.fullmatch(r"([A-Z][a-z]+)+", str(one.value)):
                    yield one.value


def test_every_condition_reason_is_explained():
    paths = {path for package in REPORTING for path in (SOURCE / package).rglob("*.py")}
    paths -= {path for package in NOT_REPORTING for path in (SOURCE / package).rglob("*.py")}
    reasons = set(reasons_in(ast.parse(path.read_text()) for path in paths))
    rows = re.findall(r"(?m)^\| ([^|]*)\|", (ROOT / "docs/operate/conditions.md").read_text())
    assert len(reasons) > 70
    assert reasons - set(re.findall(r"`(\w+)`", "".join(rows))) == set()
