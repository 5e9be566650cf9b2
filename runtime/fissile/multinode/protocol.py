"""The wire protocol between load balancers and runners, on the port that also carries the calls.

- A balancer always has a `Watch` open, to which the runner replies with its whole `RunnerStatus`: at once if that has
  changed, and otherwise as a heartbeat.
- The api node's queries about workers and their logs are passed on to QUERY as they are.
- All else is a list of `Message`s with no reply. Each carries a full desired state, so the next repairs a lost one.
- Both sides prove that they hold the shared secret, the runner first: no code or Secret goes to an impostor.
- All of it goes over TLS, and control requests are encrypted too. A runner also takes an older balancer's plain ones.
- Both ignore fields that they do not know, so nodes are upgraded one at a time.
"""

from msgspec import Struct, field

from fissile.auth.keys import Keyring, mac
from fissile.model.resources.environment import Environment
from fissile.model.resources.revision import RevisionSpec
from fissile.model.schema.fields import Key, Metadata
from fissile.protocol.capacity import Demand, WorkerAddress
from fissile.protocol.control import MAX_REQUEST_BYTES
from fissile.services.executor.inputs import Inputs
from fissile.services.executor.rollout import TrialResult
from fissile.workers.base import Group

WATCH, COMMANDS, QUERY = "/v1/watch", "/v1/tell", "/v1/ask"
ADDRESSEE = "runner"  # whom a control request's token names, as a balancer does not yet know which runner it will find
REPLY_MAC_HEADER = "Fissile-Runner"  # of a plain reply
HEARTBEAT_SECONDS = 0.5
MAX_MESSAGE_BYTES = MAX_REQUEST_BYTES


def runner_keys(shared: Keyring) -> Keyring:
    return shared.derive("runner", "")


def reply_mac(keys: Keyring, request_sha256: bytes, reply: bytes) -> str:
    return mac(keys.current, b"reply %b %b" % (request_sha256, reply))


class Watch(Struct, frozen=True, kw_only=True):
    nonce: str  # so that no earlier reply's MAC fits
    runner: str  # with `version`, the status that the balancer has
    version: int
    leads: bool


class PlanMessage(Struct, frozen=True, kw_only=True):
    """A RevisionPlan on its way to a runner."""

    revision: str
    spec: RevisionSpec
    environment: Environment | None
    inputs: Inputs
    archive: str = ""  # the code's id, if the api node stores it


class Assign(Struct, frozen=True, kw_only=True, tag="assign"):
    function: Metadata
    digest: str = field(name="stamp")  # comes back in the status, which shows whether the runner is up to date
    replaces: bool  # otherwise it is only for a runner that does not have the function
    serving: PlanMessage | None
    trial: PlanMessage | None
    error: str = field(name="refusal")
    keep_running: bool = field(name="hands_off")
    api_url: str
    provisioned: int = 0  # this runner's part
    router_url: str = ""  # where its workers reach a load balancer


class Forget(Struct, frozen=True, kw_only=True, tag="forget"):
    uid: str


class Share(Struct, frozen=True, kw_only=True, tag="share"):
    uid: str
    demand: Demand  # with this runner's part of the waiting calls
    waits: bool  # the router has calls waiting, even if that part is none


class Pools(Struct, frozen=True, kw_only=True, tag="pools"):
    digest: str = field(name="stamp")
    by_environment: dict[str, list[Group]]


class EvictionHint(Struct, frozen=True, kw_only=True, tag="elsewhere"):
    """For a starved runner: the functions that other runners serve too, and that can do without a worker on it."""

    uids: frozenset[str]


Message = Assign | Forget | Share | Pools | EvictionHint


class CommandBatch(Struct, frozen=True, kw_only=True):
    runner: str
    messages: list[Message]


class FunctionState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One function on one runner."""

    key: Key
    digest: str = field(name="stamp")
    serving: str = ""
    endpoints: tuple[WorkerAddress, ...] = ()
    failure: str = ""
    results: dict[str, TrialResult] = field(default_factory=dict, name="outcomes")
    last_termination: str = field(default="", name="last_ending")
    workers: int = 0  # those that are still to be started included
    worker_bytes: int = 0  # what each reserves
    idle_bytes: int = 0
    waiting: frozenset[str] = frozenset()  # routers
    busy_workers: float = 0  # how many the cores that it uses here would keep busy
    at_core_limit: bool = False
    lacks_room: str = ""


class GroupStatus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    ready: bool = False
    error: tuple[str, str] | None = field(default=None, name="problem")  # a reason and a message
    refused: bool = False
    unhonoured: list[str] = []


class RunnerStatus(Struct, frozen=True, kw_only=True):
    runner: str  # new at each start
    version: int = 0
    leaving: bool = False
    led: bool = False  # the leading balancer is in touch
    capacity_bytes: int = 0
    free_bytes: int = 0  # counting spare workers as free; below 0 while more is promised than there is
    idle_bytes: int = 0  # what eviction could add
    starved: bool = False  # a function has waited long for its only worker here
    functions: dict[str, FunctionState] = field(default_factory=dict, name="holdings")  # by uid
    groups: dict[str, GroupStatus] = {}  # by `namespace/name`
    pools_digest: str = field(default="", name="pools_stamp")
    has_styles: bool = False  # one without would drop a function's style and command, and run its code as a handler
