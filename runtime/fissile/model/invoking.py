"""Paths and signing-key names for calling a function by name, with no route."""

INTERNAL_PREFIX = "/fission-function/"
FISSION_SERVICE = "router-internal"  # `Keyring.for_fission_service` of this calls any function

# Each holds one key, as raw bytes under `key`.
NAMESPACE_KEY_SECRET = "fissile-key-invoke"  # in a served namespace, and good for that one
VIEWER_KEY_SECRET = "fissile-key-view"  # beside it. It only reads statistics and the history
INSTALL_KEY_SECRET = "fissile-key-invoke-all"  # in the install namespace: FISSION_SERVICE's key

MESSAGE_HEADER = "X-Fissile-Message"  # its id, receive count and group, which only a Lambda handler's server sees
NONCE_HEADER = "X-Fissile-Auth-Nonce"

API_PREFIX = f"{INTERNAL_PREFIX}_api"  # before the paths of the router's API. No namespace can have this name
LOCATION_SEGMENT = "/_invocations/"

# What a caller asks for.
MODE_HEADER = "X-Fission-Invoke-Mode"
DEDUP_HEADER = "X-Fission-Dedup-Key"
DELAY_HEADER = "X-Fissile-Delay"
TRIGGER_HEADER = "X-Fissile-Trigger"  # on a signed call: `timer/NAME`, `watch/NAME` or `queue/NAME`
RUN_HEADER = "X-Fissile-Run"  # and a timer's `run_name`, which its attempts share

# What a function is told.
ID_HEADER = "X-Fission-Invocation-Id"
ATTEMPT_HEADER = "X-Fission-Invocation-Attempt"
DEPTH_HEADER = "X-Fission-Invocation-Depth"
CALLERS_HEADER = "X-Fissile-Callers"  # the calls that wait for this one, as FUNCTION@MARK with commas between them
HISTORY_HEADER = "X-Fissile-History-Id"  # of a timer's run or a synchronous SDK call, if the history comes to keep it


def function_scope(namespace: str, function: str) -> str:
    """The scope of the key that calls this function alone, by any alias. A namespace's scope is its name."""
    return f"{namespace}/{function.partition(':')[0]}"


def function_path(namespace: str, function: str) -> str:
    """Fission leaves out the namespace `default`. Here that form would let a subpath name another function."""
    return f"{INTERNAL_PREFIX}{namespace}/{function}"


def run_name(due: int, by_hand: str = "") -> str:
    """Tells a timer's runs apart: the tick's Unix second, and random letters for `fissile tt run`."""
    return f"{due}-{by_hand}" if by_hand else str(due)


def signed_target(target: str, nonce: str | None) -> str:
    """What to sign as the target. A router takes each nonce once, so such a call cannot be replayed to it."""
    return f"{target}#{nonce}" if nonce else target
