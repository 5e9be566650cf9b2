"""preview.py STACK

Previews a stack of the project in the current folder, and keeps one comment on the pull request up to date with
the result. Without PULL_REQUEST it only prints. It exits 1 if the preview fails.
"""

import json
import os
import re
import sys
import tempfile
import urllib.request
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pulumi import automation

# GitHub refuses a comment of more than 65,536 characters.
LONGEST_OUTPUT = 50_000
MOST_WARNINGS = 30
PAGE_SIZE = 100
AUTHOR = "github-actions[bot]"

LOSSES = {
    "CustomResourceDefinition": "every object of that kind",
    "Bucket": "the archives in it",
    "PersistentVolumeClaim": "the data on it",
    "PersistentVolume": "the data on it",
    "Namespace": "everything in it, volumes included",
}
# The engine reports a replacement as several steps; `replace` stands for them all.
COUNTED = ("create", "update", "replace", "delete", "import")


@dataclass(frozen=True)
class Step:
    operation: str
    type: str
    name: str
    retained: bool = False


@dataclass(frozen=True)
class Preview:
    steps: Sequence[Step]
    output: str
    failed: bool = False


def run_preview(stack_name: str) -> Preview:
    steps = []

    def note(event: automation.EngineEvent) -> None:
        step = event.resource_pre_event.metadata if event.resource_pre_event else None
        # A component is only a grouping, and a provider is only the engine's bookkeeping.
        if step and (state := step.old or step.new) and state.custom and not step.type.startswith("pulumi:providers:"):
            steps.append(Step(step.op.value, step.type, step.urn.rsplit("::", 1)[1], bool(state.retain_on_delete)))

    try:
        stack = automation.select_stack(stack_name, work_dir=".")
        result = stack.preview(diff=True, color="never", on_event=note)
        return Preview(steps, result.stdout + result.stderr)
    except automation.CommandError as error:
        return Preview(steps, str(error), failed=True)


def report(stack: str, preview: Preview) -> str:
    counts = Counter(step.operation for step in preview.steps)
    outcome = ", ".join(f"{counts[operation]} to {operation}" for operation in COUNTED if counts[operation])
    parts = [
        marker(stack),
        f"### Stack `{stack}`: {'the preview failed' if preview.failed else outcome or 'no change'}",
    ]
    if found := list(warnings(preview.steps)):
        more = [f"And {len(found) - MOST_WARNINGS} more."] if len(found) > MOST_WARNINGS else []
        parts.append("\n".join(["> [!WARNING]", *(f"> - {line}" for line in found[:MOST_WARNINGS] + more)]))
    output = preview.output.strip()
    if len(output) > LONGEST_OUTPUT:
        half = LONGEST_OUTPUT // 2
        output = f"{output[:half]}\n... cut here; the job's log has it all ...\n{output[-half:]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", output))])
    opened = " open" if preview.failed else ""
    parts.append(f"<details{opened}><summary>Pulumi's output</summary>\n\n{fence}\n{output}\n{fence}\n\n</details>")
    return "\n\n".join(parts) + "\n"


def warnings(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        kind = step.type.rsplit(":", 1)[1]
        if step.operation in ("replace", "delete") and kind in LOSSES:
            name = re.sub(r"[`\s]", " ", step.name)[:200]
            loss = "The old one is retained, but no longer used" if step.retained else f"That deletes {LOSSES[kind]}"
            yield f"The {kind} `{name}` would be **{step.operation}d**. {loss}."


def marker(stack: str) -> str:
    return f"<!-- fissile-preview {stack} -->"


def post(stack: str, text: str, pull_request: str) -> None:
    comments = f"issues/{pull_request}/comments"
    for page in count(1):
        found = _github("GET", f"{comments}?per_page={PAGE_SIZE}&page={page}")
        for comment in found:
            if comment["user"]["login"] == AUTHOR and comment["body"].startswith(marker(stack)):
                _github("PATCH", f"issues/comments/{comment['id']}", {"body": text})
                return
        if len(found) < PAGE_SIZE:
            _github("POST", comments, {"body": text})
            return


def _github(method: str, path: str, body: dict[str, str] | None = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}",
        data=json.dumps(body).encode() if body else None,
        headers={"Authorization": f"Bearer {os.environ['GITHUB_TOKEN']}", "Content-Type": "application/json"},
        method=method,
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def main(stack: str) -> int:
    # A secret that is not set arrives as an empty variable, which Pulumi would take for a value.
    for name in ("PULUMI_ACCESS_TOKEN", "PULUMI_CONFIG_PASSPHRASE"):
        if not os.environ.get(name):
            os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        if kubeconfig := os.environ.pop("KUBECONFIG_TEXT", ""):
            os.environ["KUBECONFIG"] = str(Path(folder, "kubeconfig"))
            Path(os.environ["KUBECONFIG"]).write_text(kubeconfig)
        preview = run_preview(stack)
    print(preview.output)
    if pull_request := os.environ.get("PULL_REQUEST"):
        post(stack, report(stack, preview), pull_request)
    return int(preview.failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
