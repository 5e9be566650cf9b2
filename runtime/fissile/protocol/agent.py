"""The control requests from the executor to a worker's agent, and their replies.

These are plain dicts, as every pod pays for what the agent imports. An upgrade keeps warm workers, so
both sides ignore keys that they do not know, and a new key is always optional.
"""

from typing import Literal, NotRequired, Protocol, TypedDict

PROTOCOL = 3  # 1 had no encryption, and 2 no styles or commands
SHUTDOWN_SECONDS = 10
"""From the SIGTERM of an orderly stop to the SIGKILL."""
Phase = Literal["loading", "serving", "draining", "ended"]


class Code(TypedDict, total=False):
    """One of `literal` (base64) and `url`; neither for an image that holds its own code."""

    literal: str
    url: str
    sha256: str
    filename: str  # of a single file


class Preloaded(TypedDict):
    key: str  # from `Paused`


class SpecializeRequest(TypedDict):
    """Everything that a worker needs to take on one revision."""

    revision: str
    function: dict[str, str]  # name, namespace, uid and resourceVersion
    code: Code
    entry_point: str
    interface_version: int  # 1 to 3; 0 for a container function, which is not specialized
    keep_archive: bool
    shared: bool  # `allowedFunctionsPerContainer: infinite`
    secrets: dict[str, dict[str, str]]  # name -> key -> base64
    configmaps: dict[str, dict[str, str]]  # name -> key -> base64
    variables: dict[str, str]  # set before the code is imported
    inputs_digest: str  # of the three above; reported back so that stale workers can be found
    slots: int  # calls at once; 0 is unlimited
    once_only: bool
    call_timeout: float
    load_timeout: float
    style: NotRequired[str]  # as in a Function's spec; `app` where there is a command
    command: NotRequired[str]
    memory_limit: NotRequired[int]  # in bytes
    router_url: NotRequired[str]  # where the agent reaches the router's API
    keyspace: NotRequired[str]  # of a function whose spec has `state`, as Fission's clients need
    tool: NotRequired[bool]  # it is an MCP tool, so the runtime is to describe its handler
    preloaded: NotRequired[Preloaded]  # for a worker that was preloaded with this request, and only for one


class Paused(TypedDict):
    """A load that has made its leading imports, and waits."""

    key: str
    memory: int  # of the runtime, in bytes
    unfit: str  # why it must not be resumed, if so


class LoadError(TypedDict):
    type: str
    message: str
    file: NotRequired[str]
    line: NotRequired[int]
    traceback: NotRequired[str]


class LoadStatus(TypedDict):
    """One revision on one worker.

    `draining` takes no new call: it was retired, a call timed out, or a `once_only` call began. `ended` holds
    no call either, and `reason` says how it got there.
    """

    revision: str
    function_uid: str
    inputs_digest: str
    phase: Phase
    reason: NotRequired[str]
    calls: int  # in progress, open WebSockets included
    idle_seconds: float
    heavy: NotRequired[bool]  # once it has loaded: whether a worker could preload its libraries
    signature: NotRequired[str]  # of a tool's handler: the JSON of its description and schemas. The code chose it


class Usage(TypedDict):
    """What a worker asks of its machine's processors."""

    cores: float  # of its machine, as far as workers may use them
    machine_runnable: int  # threads that run or wait for a core now, on the whole machine; 0 if that is unknown
    # Time that its runtime and all that it started have run or waited for a core, so far. Waiting counts, so that a
    # busy machine does not make code that computes look like code that sleeps. Absent where it cannot be seen.
    runnable_seconds: NotRequired[float]


class AgentState(TypedDict):
    protocol: int
    loads: list[LoadStatus]  # empty until the first request; more than one only on a shared worker
    crashed: NotRequired[bool]  # the runtime ended while it held code: unasked, or as it was told to after a timeout
    exiting: NotRequired[bool]  # it is to exit after a timeout, and has not yet. It may be unable to


class LoadFailed(Exception):
    """The code could not be fetched or loaded. The worker cannot be used again."""

    def __init__(self, error: LoadError) -> None:
        super().__init__(f"{error['type']}: {error['message']}")
        self.error = error


def failure(kind: str, message: str) -> LoadFailed:
    return LoadFailed({"type": kind, "message": message})


class RequestRejected(Exception):
    """Nothing was loaded and the worker is as it was.

    `occupied`: it holds other code. `variables`: its image cannot take variables at specialization.
    """

    def __init__(self, reason: Literal["occupied", "variables"]) -> None:
        super().__init__(reason)
        self.reason = reason


class AgentUnreachable(Exception):
    """No usable reply came, so the worker's state is unknown."""


class AgentControl(Protocol):
    """An agent as the executor sees it: an object in the node's process, or a client for a pod's sidecar."""

    async def specialize(self, request: SpecializeRequest) -> None:
        """Returns once the code can serve calls. Repeating a request that succeeded succeeds."""

    async def preload(self, request: SpecializeRequest) -> Paused:
        """Begins the load on an empty worker. `specialize` finishes it. Raises as that does."""

    async def state(self) -> AgentState: ...

    async def usage(self) -> Usage | None:
        """None from an agent that does not measure it. It runs none of the function's code, and waits for none."""

    async def retire(self, revision: str, if_idle_for: float = 0) -> AgentState:
        """Stops admitting calls: at once for 0, otherwise only if none has been open for that many seconds."""
