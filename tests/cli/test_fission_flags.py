"""Every command, alias and flag of Fission v1.25's CLI, against the real parser.

`/` separates spellings, `!` marks a required flag, `+` a repeatable one, `?` a switch, and `=` gives a default.
"""

import re

import pytest

from fissile.cli.framework import dispatch, values
from fissile.cli.framework.grammar import parse

LIST = "all-namespaces/-A? output/-o"
DELETE = "name! ignorenotfound?"
WAIT = "name! for! timeout=60s"
SPEC = "spec? dry?"
META = "labels annotation+"
RES = "mincpu maxcpu minmemory maxmemory"
ARCH = "code sourcearchive/source/src+ deployarchive/deploy+ srcchecksum deploychecksum insecure? buildcmd"
FN = f"name! secret+ configmap+ fntimeout/ft=60 idletimeout=120 {RES} minscale=1 maxscale targetcpu {META}"
ENV = f"name! poolsize=3 builder buildcmd graceperiod/period=360 imagepullsecret keeparchive? externalnetwork? {RES}"
CODE = (
    "env entrypoint/entry pkgname/pkg executortype=poolmgr specializationtimeout/st=120 concurrency/con=500 "
    f"requestsperpod/rpp=1 onceonly/yolo? retainpods=0 {FN} {ARCH}"
)
ROUTE = "weight+ url prefix keepprefix? method+=GET createingress? ingressrule ingressannotation+ ingresstls host"
QUEUE = (
    "mqtkind=keda resptopic errortopic maxretries=0 contenttype/-c=application/json pollinginterval=30 "
    "cooldownperiod=300 minreplicacount=0 maxreplicacount=100 metadata+ secret"
)
STEPS = "increment-step/step=20 increment-interval/internal=2m failure-threshold/threshold=10"
FOLDER = "specdir=specs specignore"
VALIDATE = f"{FOLDER} allowconflicts?"

# By group: the old namespace flag that all its commands take, and its commands.
TABLE = {
    ("environment/env", "envNamespace/envns"): {
        "create": f"image! version=3 runtime-env+ builder-env+ {ENV} {META} {SPEC}",
        "update": f"image runtime-env+ {ENV} {META}",
        "get": "name!",
        "list": LIST,
        "delete": f"{DELETE} force/-f?",
        "pods/pod/po": "name! executortype",
    },
    ("package/pkg", "pkgNamespace/pkgns"): {
        "create": f"name env! {ARCH} {SPEC}",
        "update": f"name! env force/-f? {ARCH}",
        "getsrc": "name! output/-o",
        "getdeploy": "name! output/-o",
        "info": "name! output/-o",
        "list": f"{LIST} orphan? status",
        "delete": "name orphan? force/-f? ignorenotfound?",
        "rebuild": "name!",
        "wait": WAIT,
    },
    ("function/fn", "fnNamespace/fns"): {
        "create": f"{CODE} url prefix method+=GET {SPEC}",
        "update": f"{CODE} spec? force/-f?",
        "run-container/runc": f"image! port=8888 command args graceperiod=360 imagepullsecret {FN} {SPEC}",
        "update-container/updatec": f"image port command args spec? {FN}",
        "test": "name! method=GET header/-H+ body/-b query/-q+ timeout/-t subpath dbtype",
        "log/logs": "name! follow/-f? reverse/-r? recordcount=20 detail/-d? "
        "pod dbtype=kubernetes pod-namespace all-pods?",
        "get": "name!",
        "getmeta": "name! output/-o",
        "list": LIST,
        "delete": DELETE,
        "pods/pod/po": "name!",
        "wait": WAIT,
    },
    ("httptrigger/ht/route", "triggerNamespace/triggerns"): {
        "create": f"name function!+ {ROUTE} {SPEC}",
        "update": f"name! function+ {ROUTE}",
        "get": "name! output/-o",
        "list": f"{LIST} function",
        "delete": "name function ignorenotfound?",
        "wait": WAIT,
    },
    ("mqtrigger/mqt", "triggerNamespace/triggerns"): {
        "create": f"name function! topic! mqtype=kafka {QUEUE} {SPEC}",
        "update": f"name! function topic {QUEUE}",
        "list": LIST,
        "delete": DELETE,
        "wait": WAIT,
    },
    ("timetrigger/tt/timer", "triggerNamespace/triggerns"): {
        "create": f"name function! cron! method subpath {SPEC}",
        "update": "name! function cron method subpath",
        "showschedule/show": "cron! round=1",
        "list": LIST,
        "delete": DELETE,
        "wait": WAIT,
    },
    ("watch/w", "triggerNamespace/triggerns"): {
        "create": f"name function! type=pod {SPEC}",
        "list": LIST,
        "delete": f"{DELETE} function",
        "wait": WAIT,
    },
    ("canary/canary-config", "canaryNamespace/canaryns"): {
        "create": f"name! httptrigger newfunction/newfn! oldfunction/oldfn {STEPS}",
        "update": f"name! {STEPS}",
        "get": "name! output/-o",
        "list": LIST,
        "delete": DELETE,
        "wait": WAIT,
    },
    ("archive/ar", ""): {
        "upload": "name!",
        "list": "",
        "download": "id! output/-o",
        "get-url": "id!",
        "delete": "id! output/-o",
    },
    ("spec/specs", ""): {
        "init": "name deployid/id specdir=specs",
        "validate": VALIDATE,
        "apply": f"{VALIDATE} delete? wait? watch? dry-run? commitlabel? validation force-namespace/force?",
        "destroy": f"{FOLDER} force?",
        "list": f"{FOLDER} deployid/id all-namespaces/-A?",
    },
    ("token", ""): {"create": "username! password! authuri"},
    ("support", ""): {"dump": "output/-o=fission-dump nozip?"},
    ("check", ""): {"": "pre?"},
    ("version", ""): {"": "client-only?"},
}
SAMPLES = ("1", "120", "a=b", "GET", "poolmgr", "json", "failed", "condition=Ready", "a:b", "true", "f" * 64)
ROWS = [
    pytest.param(group, verb, f"{flags} {old} verbosity/-v=1 kube-context namespace/-n", id=f"{group} {verb}")
    for (groups, old), commands in TABLE.items()
    for verbs, flags in commands.items()
    for group, verb in {*((one, verbs.split("/")[0]) for one in groups.split("/"))}
    | {(groups.split("/")[0], one) for one in verbs.split("/")}
]


def accepts(flag, text):
    try:
        flag.read(text)
    except ValueError:
        return False
    return True


def sample(flag):
    return next(text for text in (*getattr(flag.read, "allowed", ()), *SAMPLES) if accepts(flag, text))


@pytest.mark.parametrize(("group", "verb", "flags"), sorted(ROWS, key=lambda row: row.id))
def test_the_parser_takes_it(group, verb, flags):
    command = dispatch.load(group).by_name[verb]
    needed = [word for flag in command.own_flags if flag.required for word in (flag.spellings[0], sample(flag))]
    required = set()
    for entry in flags.split():
        names, marks, default = re.fullmatch(r"([-\w/]+)([!+?]*)(?:=(.+))?", entry).groups()
        spellings = [name if name.startswith("-") else f"--{name}" for name in names.split("/")]
        flag = command.by_spelling[spellings[0]]
        assert (flag.repeat, flag.read is values.switch) == ("+" in marks, "?" in marks), entry
        assert default in (None, flag.default), entry
        required |= {flag.name} if "!" in marks else set()
        for spelling in spellings:
            given = parse(command, [*needed, spelling, *([] if "?" in marks else [sample(flag)])], "fissile")
            assert flag.name in given, spelling
    assert {flag.name for flag in command.own_flags if flag.required} == required
