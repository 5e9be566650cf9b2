"""Every command, as one session that runs on the embedded node and on a cluster.

A step is a command line, and after `=>` a pattern for what it prints. A group's match fills `$name` in later lines.
Before the command, `!` expects a failure, `&` a process that runs until Ctrl-C, and `node:` or `cluster:` one target.
"""

import os
import re
import shlex
from pathlib import Path
from string import Template
from typing import NamedTuple

from fissile.cli import groups
from fissile.cli.framework import dispatch
from fissile.testing.node import PROGRAM
from tests.support.terminal import in_a_terminal

TARGETS = ("node", "cluster")

# The commands that take no target, or only one sort. Each has the test that runs it.
ELSEWHERE = {
    "start": "tests/cli/test_start.py",
    "console": "tests/console/test_access.py",
    "target": "tests/cli/test_choosing_a_target.py",
    "systemd service": "tests/node/test_public_port.py",
    "systemd socket": "tests/node/test_public_port.py",
    "backup": "tests/multinode/test_together.py",
    "restore": "tests/multinode/test_together.py",
    "serve": "tests/images/test_push.py",
    "images push": "tests/images/test_push.py",
    "completion bash": "tests/cli/test_completion.py",
    "completion zsh": "tests/cli/test_completion.py",
    "completion fish": "tests/cli/test_completion.py",
}

FILES = {
    "one.py": "def main():\n    print('called one', flush=True)\n    return 'one'\n",
    "two.py": "def main():\n    return 'two'\n",
    "login.py": "def main():\n    return {'accesstoken': 'let-in'}, 201\n",
    "shop/main.py": "import os\nWORD = os.environ['WORD']\ndef main():\n    return WORD\n",
    "shop/live.env": "WORD=private\n",
    "blob.txt": "stored as it is",
}

SCRIPT = r"""
version => server: \d
check => router +ok
cluster: check --pre => kubernetes +ok
images list --only python => fissile:python-
completion words -- fn roll => ^rollback$

env create --name tour --image builtin:python --builder builtin:python-builder --poolsize 2 => created
env update --name tour --poolsize 1 => updated
pkg create --name built --env tour --src one.py --wait=false => ^built$
env wait --name tour --for condition=Ready --timeout 3m => Ready is True
env get --name tour -o yaml => poolsize: 1
env list => ^tour +builtin:python

secret create --name keys --from-literal a=1 => created
secret update --name keys --from-literal b=2 => updated
secret list => ^keys +a,b
configmap create --name words --from-literal c=3 => created
configmap update --name words --from-literal d=4 => updated
configmap list => ^words +c,d

fn create --name one --env tour --code one.py --secret keys --configmap words => serves revision
fn wait --name one --for condition=Ready => Ready is True
fn test --name one => ^one$
& logs one --since 1h --follow => ^\d{4}-\S+ called one$
fn log --name one => ^called one$
fn pods --name one => ^(?P<worker>\S+) .*Running
env pods --name tour => ^$worker
fn describe --name one => Its present spec and code serve
top => ^one\s
fn get --name one => return 'one'
fn getmeta --name one -o json => "name": "keys"
fn list => ^one +tour +poolmgr
fn update --name one --code two.py => serves revision
fn revisions --name one => ^one-.*\n^one-
fn rollback --name one => one-
fn test --name one => ^one$

fn publish --name one -o name => \Aone-v1$
alias create --function one --name prod --version v1 => one-v1
fn rollback --name one --cancel => one-
fn update --name one --expose-as-mcp => serves revision
fn publish --name one => one-v2
fn versions --name one => ^one-v1\s.*\n^one-v2\s
alias update --name prod --version v2 => one-v2
alias wait --name prod --for condition=Ready => Ready is True
fn test --name one --alias prod => ^two$
fn rollback --name one --alias prod => one-v1
alias get --name prod => one-v1
alias list => prod .*one-v1
env impact --name tour => prod
fn tools => one
alias delete --name prod => deleted
fn gc-versions --name one --keep 1 => \b1\b
fn update --name one --code one.py --expose-as-mcp=false => serves revision

fn test --name one --async => ^invocationId: (?P<call>\S+)$
invocation result $call => ^one$
invocation get $call => ^State: +succeeded$
invocation list --function one => ^\w{32} +one +async +succeeded
! invocation retry $call => Only an async call that has failed
fn test --name one --async -H X-Fissile-Delay:1h => ^invocationId: (?P<later>\S+)$
invocation cancel $later => cancelled
fn dlq list => ^ID +FUNCTION
! fn dlq show --id $call => no such invocation
fn dlq redrive --all => Queued \d+ again
fn dlq purge --yes => Deleted \d+
fn state set --name one --key visits --value 7 => version: \d
fn state get --name one --key visits => ^7
fn state list --name one => ^visits$
fn state delete --name one --key visits => deleted
exec -- sh -c 'test -S "$$FISSILE_API_SOCKET"' => \A

fn runc --name box $admin --image $busybox --port 8000 --command httpd --args '-fp8000 -h /etc' --period 1 => serves
fn test --name box $admin --subpath hosts => localhost
fn update-container --name box $admin --args '-fp8000 -h /' => serves revision
fn test --name box $admin --subpath etc/hosts => localhost
fn delete --name box $admin => deleted

pkg logs --name built --follow => \S
pkg wait --name built --for condition=BuildSucceeded => BuildSucceeded is True
pkg update --name built --src two.py => updated
pkg rebuild --name built => ^Target
pkg info --name built => ^built +succeeded
pkg list --status succeeded => ^built\s
pkg getsrc --name built => two\.py
pkg getdeploy --name built => two\.py
pkg delete --name built => deleted

archive upload --name blob.txt => \A(?P<archive>\S+)$
archive list => ^$archive$
archive get-url --id $archive => \A(?P<url>\S+/v1/archive\?id=\S+)$
archive download --id $archive => ^stored as it is
pkg create --name stored --env tour --code $url => ^stored$
archive export --dir saved => Archives saved in saved: [1-9]
archive delete --id $archive --force => deleted
archive import --dir saved => Archives moved
pkg getdeploy --name stored => ^stored as it is

init shop --env tour => Wrote shop/fissile.toml
deploy shop --env-file shop/live.env --schedule @daily => ^http\S+/shop$
undeploy shop => Secret 'env-shop-\S+' removed
deploy login.py --env tour --url /tour-login --method POST => ^http\S+/tour-login$
! token create --username a --password b => has no login
token create --username a --password b --authuri /tour-login => ^let-in$
& dev login.py --env tour $context => /tour-login is up to date

route create --name shop --url /tour --function one => created
route update --name shop --function one --weight 100 --function login --weight 0 => updated
route wait --name shop --for condition=Ready => Ready is True
route get --name shop => one:100
route list --function login => ^shop\s
apikey create --name ci --route shop => \A\S{32,}$
apikey update --name ci --tools => updated
apikey wait --name ci --for condition=Ready => Ready is True
apikey get --name ci => ^ci\s.*shop
apikey list => ^ci\s
apikey delete --name ci => deleted
canary create --name slowly --httptrigger shop --oldfn one --newfn login => created
canary wait --name slowly --for condition=Progressing => Progressing is True
canary update --name slowly --threshold 5 => updated
canary get --name slowly -o yaml => failurethreshold: 5
canary list => ^slowly +shop +one +login +20%
canary delete --name slowly => deleted
route delete --name shop => deleted

tt showschedule --cron @yearly => -01-01T00:00:00
tt create --name tick --function one --cron @yearly => created
tt update --name tick --cron '@every 1s' => updated
tt wait --name tick --for condition=Delivered => Delivered is True
tt run --name tick => ^one$
tt get --name tick => ^\w{32} +one +timer/tick +succeeded
tt list => ^tick\s
tt delete --name tick => deleted

cluster: watch create --name jobs --function one --type job => created
cluster: watch wait --name jobs --for condition=Ready => Ready is True
node: ! watch create --name jobs --function one --type job => Kubernetes
node: watch wait --name jobs --for condition=Ready=False => Ready is False
watch get --name jobs => ^jobs +job
watch list => ^jobs +job
watch delete --name jobs => deleted

mqt create --name jobs --function one --topic jobs --mqtkind fission --secret absent --wait=false => created
mqt wait --name jobs --for condition=Ready=False => Ready is False
mqt update --name jobs --maxretries 3 --wait=false => updated
mqt update --name jobs --function-version v2 --wait=false => updated
mqt get --name jobs -o yaml => version: one-v2
mqt get --name jobs -o yaml => reason: SecretMissing
mqt list => ^jobs +one:one-v2 +kafka +jobs +- +- +3
mqt delete --name jobs => deleted

spec init => specs
fn create --spec --name kept --env tour --code two.py => Saved to
spec validate => \S
spec apply --wait => kept
spec list => kept
spec destroy => kept

support dump => \.zip$
route delete --function login => deleted
fn delete --name login => deleted
fn delete --name one => deleted
pkg delete --orphan => deleted
env delete --name tour => deleted
secret delete --name keys => deleted
configmap delete --name words => deleted
"""


class Step(NamedTuple):
    target: str | None
    mark: str | None
    line: str
    printed: str


def steps(target):
    lines = filter(None, SCRIPT.splitlines())
    found = (Step(*re.fullmatch(r"(?:(node|cluster): )?(?:([!&]) )?(.+) => (.+)", line).groups()) for line in lines)
    return [step for step in found if step.target in (None, target)]


def command_of(line):
    """Its full name, whatever aliases the line has."""
    group, verb, second, *_ = [*line.split(), "", ""]
    by_name = dispatch.load(group).by_name
    verb = verb if verb in by_name else f"{verb} {second}"
    return f"{groups.modules()[group]} {by_name['' if '' in by_name else verb].names[0]}".strip()


def every_command():
    modules = groups.modules().values()
    return sorted({command_of(f"{group} {verb}") for group in modules for verb in dispatch.load(group).by_name})


def take(fissile, target, **values):
    """In the current folder. It goes on after a wrong step, and tells of them all."""
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    wrong = []
    for step in steps(target):
        line = Template(step.line).safe_substitute({name: shlex.quote(v) if v else "" for name, v in values.items()})
        printed = Template(step.printed).safe_substitute({name: re.escape(value) for name, value in values.items()})
        if step.mark == "&":
            with in_a_terminal([*PROGRAM, *shlex.split(line)], Path("../log"), env=os.environ) as (_, wait_for_output):
                wait_for_output(printed)
            continue
        ran = fissile.run(line)
        found = re.search(printed, f"{ran.out}\n{ran.err}", re.M)
        if found and ran.status == (step.mark == "!"):
            values |= found.groupdict()
        else:
            wrong.append(f"fissile {line}\n  should print {printed}, and exited {ran.status}:\n{ran.out}{ran.err}")
    assert not wrong, "\n".join(wrong)
