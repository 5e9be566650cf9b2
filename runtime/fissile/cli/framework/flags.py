"""The flags that several groups share."""

from fissile.cli.framework import values
from fissile.cli.framework.command import Flag
from fissile.model.resources.delivery import MAX_RETRIES
from fissile.model.resources.httptrigger import ROUTE_METHODS
from fissile.model.resources.invocation import MAX_ATTEMPTS

NAME = Flag("name", "Its name", required=True)
NEW_NAME = Flag("name", "Its name", values.label, required=True)
OPTIONAL_NAME = Flag("name", "Its name. Otherwise one is made up", values.label)
OUTPUT = Flag("output/-o", "wide, json or yaml", values.choice("wide", "json", "yaml"))
ALL_NAMESPACES = Flag("all-namespaces/-A", "In every namespace", values.switch)
IGNORE_NOT_FOUND = Flag("ignorenotfound", "Succeed if there is none", values.switch)
OUTPUT_FILE = Flag("output/-o", "The file to write. Otherwise stdout")

FUNCTION_NAMESPACE = Flag("fnNamespace/fns", "")
ENVIRONMENT_NAMESPACE = Flag("envNamespace/envns", "")
PACKAGE_NAMESPACE = Flag("pkgNamespace/pkgns", "")
TRIGGER_NAMESPACE = Flag("triggerNamespace/triggerns", "")
CANARY_NAMESPACE = Flag("canaryNamespace/canaryns", "")

SAVE_SPEC = Flag("spec", "Write to the folder `specs` instead of the target", values.switch)
SPEC = (SAVE_SPEC, Flag("dry", "Print the YAML and write nothing", values.switch))

META = (
    Flag("labels", "a=b,c=d. Replaces all labels", values.pairs),
    Flag("annotation", "KEY=VALUE. Together they replace all annotations", values.pair, repeat=True),
)

RESOURCES = (
    Flag("mincpu", "CPU to request, in millicores. 0 is none", values.whole(0)),
    Flag("maxcpu", "The CPU limit, in millicores. Otherwise the request", values.whole(0)),
    Flag("minmemory", "Memory to request, in MiB. 0 is none", values.whole(0)),
    Flag("maxmemory", "The memory limit, in MiB. Otherwise the request", values.whole(0)),
)

PROVISIONED = (
    Flag("provisioned-concurrency", "Workers to start and keep warm with no call, for poolmgr", values.whole(0)),
    Flag(
        "provisioned-schedule",
        "A window with another number: 'name=day;start=0 8 * * *;duration=10h;target=5'. They replace the list",
        repeat=True,
    ),
)

WAIT_TIMEOUT = Flag("wait-timeout", "How long to wait", values.duration, default="10m")
WAIT = (Flag("wait", "Wait until it is live, and fail if it cannot be", values.switch, default="true"), WAIT_TIMEOUT)

FUNCTION = Flag("function", "The function to call", values.label, required=True)
RETRIES = Flag("maxretries", "Further calls after the function has failed", values.whole(0, MAX_RETRIES), default="0")

MODE = Flag(
    "invocation-mode",
    "async stores each call, and retries it by the function's policy. Empty resets it",
    values.choice("async", "sync", ""),
)
ASYNC = (
    Flag(
        "async-retry-max-attempts",
        "Attempts of an async call, the first included. 0 is 8",
        values.whole(0, MAX_ATTEMPTS),
    ),
    Flag("async-max-age", "How long an async call may wait and be retried, such as 30m. 0 is 6h", values.duration),
    Flag("async-on-success", "A function to call with each async call's result. Empty clears it", values.callee),
    Flag("async-on-failure", "A function to call when an async call is given up. Empty clears it", values.callee),
)
PREFIX = Flag("prefix", "A route for every path under this one")
ROUTE = (
    Flag("url", "The path of a route, such as /items/{id}"),
    PREFIX,
    Flag(
        "method",
        "A method that the route takes, or * for all",
        values.choice(*ROUTE_METHODS),
        default="GET",
        repeat=True,
    ),
)

ARCHIVES = (
    Flag("code", "One file, one folder or a URL, ready to run"),
    Flag("sourcearchive/source/src", "Source to build: a zip, a glob or a URL", repeat=True),
    Flag("deployarchive/deploy", "Code that is ready to run: a zip, a glob or a URL", repeat=True),
    Flag("srcchecksum", "The SHA-256 of the source's URL", values.sha256),
    Flag("deploychecksum", "The SHA-256 of the code's URL", values.sha256),
    Flag("insecure", "Record no checksum for a URL", values.switch),
    Flag("buildcmd", "The build command, instead of the environment's"),
)

VARIABLES = (
    Flag("env-var/-e", "KEY=VALUE, set before the code is imported", values.pair, repeat=True),
    Flag("env-secret", "KEY=SECRET:ENTRY, a variable whose value is in a Secret", values.secret_entry, repeat=True),
    Flag("unset-env-var", "A variable to remove", repeat=True),
)
