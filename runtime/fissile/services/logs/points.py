"""Log entries as InfluxDB points, in the shape that Fission's CLI queries, and our own queries of them."""

from msgspec import Struct

from fissile.protocol.logs import LogQuery
from fissile.services.logs.formats import Piece

_UID, _NAMESPACE = "kubernetes_labels_functionUid", "kubernetes_namespace_name"


class Source(Struct, frozen=True):
    """Each field is a Kubernetes name or label value, and so needs no escaping."""

    namespace: str  # the pod's own, which no label can change
    pod: str
    container_id: str
    function_name: str
    function_uid: str


def point(source: Source, entry: Piece) -> bytes:
    """Its tags and time identify it, so one that is written twice is kept once. Times never tie, so `_seq` is 0."""
    text = entry.data.decode(errors="replace").replace("\\", "\\\\").replace('"', '\\"')
    return (
        f"log,_seq=0,{_UID}={source.function_uid},{_NAMESPACE}={source.namespace},pod={source.pod} "
        f'kubernetes_docker_id="{source.container_id}",kubernetes_labels_functionName="{source.function_name}",'
        f'kubernetes_pod_name="{source.pod}",stream="{entry.stream}",log="{text}" {entry.time}\n'
    ).encode()


def queries(query: LogQuery) -> list[tuple[str, dict[str, object]]]:
    """Statements and their parameters. Shared workers' lines need their own, as a time cannot be within an OR."""
    own = [_statement(query, query.function_uid, query.since)]
    if not query.shared_uid:
        return own
    return [*own, _statement(query, query.shared_uid, max(query.since, query.shared_since))]


def _statement(query: LogQuery, uid: str, since: int) -> tuple[str, dict[str, object]]:
    """A pattern cannot be a parameter, but a request's ID has no special character."""
    terms = [f'"{_NAMESPACE}" = $namespace', f'"{_UID}" = $uid', f"time >= {since}"]
    if query.worker:
        terms.append('"pod" = $pod')
    if query.request_id:
        terms.append(f'"log" =~ /{query.request_id}/')
    statement = f'SELECT "pod", "log" FROM "log" WHERE {" AND ".join(terms)} ORDER BY time DESC LIMIT {query.count}'
    return statement, {"namespace": query.namespace, "pod": query.worker or "", "uid": uid}
