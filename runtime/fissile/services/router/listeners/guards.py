"""Applies the routes' guards: API keys, JWTs and rate limits.

Invariants:
- A request is judged before anything else is done for it, so one that is refused starts no worker and stores nothing.
- A guard that cannot be evaluated refuses.
- A refusal is not counted as the function's error, or anyone could make a canary roll back.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from fissile.auth.apikeys import ApiKeys
from fissile.base.metrics import Metric, render
from fissile.base.tasks import Background
from fissile.control.informer import latest
from fissile.http.heads import FieldFilter
from fissile.http.server.request import Request
from fissile.model.conditions import condition
from fissile.model.kinds import API_KEY, HTTP_TRIGGER
from fissile.model.resources.guards import GUARDED, Rate, RouteAuth, parse_rate
from fissile.model.resources.httptrigger import HTTPTrigger, HTTPTriggerSpec, route_error
from fissile.model.schema.fields import Condition, Key
from fissile.services.context import Context
from fissile.services.router.auth.callers import ANONYMOUS, Caller, api_key, bearer_token, key_caller
from fissile.services.router.auth.rates import ClientKind, RateLimiter, bucket_of, network_of
from fissile.services.router.messages import failures
from fissile.services.router.messages.cors import Cors
from fissile.services.router.messages.failures import RETRY_SOON, Failure
from fissile.services.router.messages.forwarding import HeaderPolicy
from fissile.services.router.messages.responses import NO_STORE, LocalResponses
from fissile.services.router.metrics import ByMethod, Reading
from fissile.services.router.routing.reserved import ReservedUrls
from fissile.services.router.routing.routes import Route, Routes
from fissile.services.router.routing.table import Entry

if TYPE_CHECKING:
    from fissile.auth.issuers import Issuer
    from fissile.services.router.auth.tokens import Tokens

WAITING_PER_ROUTE = 500  # requests that wait for an issuer's keys
WAITING_IN_ALL = 2000

REFUSALS = Metric(
    "fissile_route_refusals_total", "counter", "Requests that a route's guard refused.", ("namespace", "path", "code")
)
ISSUER_UP = Metric("fissile_issuer_up", "gauge", "1 if the last fetch of a JWT issuer's keys succeeded.", ("issuer",))
LIMITS_UNSHARED = Metric(
    "fissile_rate_limits_unshared", "gauge", "1 while the database is down, so that this router limits calls alone."
)

_CHALLENGE = b"WWW-Authenticate: Bearer\r\n"
_INVALID = b'WWW-Authenticate: Bearer error="invalid_token"\r\n'
_NO_KEY = Failure(401, "router", "this route needs an API key, in X-API-Key or as a bearer token", _CHALLENGE)
_BAD_KEY = Failure(401, "router", "the API key is not one of this route's, or was revoked", _INVALID)
_NO_TOKEN = Failure(401, "router", "this route needs the header Authorization: Bearer <token>", _CHALLENGE)
_NO_KEYS_READ = Failure(503, "router", "the router has not read this namespace's API keys", RETRY_SOON)
_NO_ISSUER = Failure(503, "router", "the token cannot be checked, as its issuer's keys are not at hand", RETRY_SOON)
_RESERVED = Failure(404, "router", "this URL is a guarded route's, so no other route serves it", NO_STORE)
_BY_ROUTE_ONLY = Failure(403, "router", "this function has a guarded route, so call it through a route")
_without_authorization = FieldFilter([b"authorization"])

Handler = Callable[[Request], None]


class _OverLimit(Failure):
    @property
    def added_fields(self) -> bytes:
        """These come after the route's CORS policy, which would keep a page from reading how long to wait."""
        return super().added_fields + b"Access-Control-Expose-Headers: Retry-After\r\n"


@dataclass(slots=True, eq=False)
class Guard:
    """What one route asks of its callers."""

    key: Key
    spec: HTTPTriggerSpec
    auth_type: str
    rate: Rate | None
    bucket_prefix: bytes
    refusals: ByMethod
    issuer: "Issuer | None"
    audiences: tuple[str, ...]
    waiting: int = 0


class Guards:
    def __init__(
        self,
        context: Context,
        routes: Routes,
        keys: ApiKeys,
        responses: LocalResponses,
        header_policy: HeaderPolicy,
        limiter: RateLimiter,
        background: Background,
        trusted_issuers: list[str],
    ) -> None:
        self._routes, self._responses, self._header_policy = routes, responses, header_policy
        self._limiter, self._background, self._trusted_issuers = limiter, background, trusted_issuers
        self._is_shared = context.platform.isolates_namespaces
        self._guards: dict[Key, Guard] = {}
        self._keys, self._key_objects = keys, context.informer(API_KEY)
        self._callers: dict[tuple[Guard, bytes], Caller] = {}  # of keys that were accepted, until any key changes
        self._tokens: Tokens | None = None
        self._waiting = 0
        self._reserved = ReservedUrls()
        triggers = context.informer(HTTP_TRIGGER)
        self._guarding = triggers.index(_guarded_functions)
        triggers.subscribe(self._reserved.on_trigger)
        triggers.subscribe(self._on_trigger)
        self._key_objects.subscribe(lambda _old, _new: self._callers.clear())

    def admit(self, request: Request, route: Route, again: Handler) -> Caller | None:
        """For a guarded route. None if the request is responded to, or will be given to `again`."""
        guard = self._guards.get(route.key)
        if guard is None:
            self._responses.fail(request, failures.BROKEN_ROUTE, route.cors)
            return None
        caller = self._identify(request, guard)
        if not isinstance(caller, Caller):
            self._refuse_or_wait(request, guard, caller, route.cors, again)
            return None
        if guard.rate is not None and (wait := self._limiter.take(self._bucket(request, guard, caller), guard.rate)):
            fields = b"Retry-After: %d\r\n" % math.ceil(wait)
            failure = _OverLimit(
                429, "router", f"the calls exceed this route's limit of {guard.spec.rate_limit}", fields, "rate_limited"
            )
            self._refuse(request, guard, failure, route.cors)
            return None
        if guard.issuer is not None:
            request.fields = _without_authorization(request.fields)
        return caller

    def admit_to_location(
        self, request: Request, routes: list[Route], cors: Cors | None, again: Handler
    ) -> Caller | None:
        """As `admit`, with no limit, for the result of a call that one of those routes took."""
        guards = [guard for route in routes if (guard := self._guards.get(route.key)) and guard.auth_type]
        outcomes = [(guard, self._identify(request, guard)) for guard in guards]
        if caller := next((outcome for _, outcome in outcomes if isinstance(outcome, Caller)), None):
            return caller
        waiting = next((guard for guard, outcome in outcomes if outcome is None), None)
        if waiting is None and (len(guards) < len(routes) or not guards):
            return ANONYMOUS  # who finds only the calls that had no caller
        guard, outcome = next(pair for pair in outcomes if waiting in (None, pair[0]))
        assert not isinstance(outcome, Caller)
        self._refuse_or_wait(request, guard, outcome, cors, again)
        return None

    def refuses_url(self, request: Request, chosen: Entry[Route], host: bytes, escaped: bytes) -> bool:
        """Whether the request was responded to, as it is for a guarded route that the table did not choose."""
        reservation = self._reserved.against(chosen, request.method, host, escaped)
        if reservation is None:
            return False
        failure = _RESERVED
        if reservation.methods and request.method not in reservation.methods:
            failure = Failure(
                405, "router", failure.message, b"Allow: %b\r\n" % b", ".join(sorted(reservation.methods))
            )
        if guard := self._guards.get(reservation.key):
            self._refuse(request, guard, failure, chosen.route.cors)
        else:
            self._responses.fail(request, failure, chosen.route.cors)
        return True

    def refuses_function(self, request: Request, function: Key | None) -> bool:
        """The same for an unsigned call that names a function, and no route."""
        if function is None or not self._guarding(function):
            return False
        self._responses.fail(request, _BY_ROUTE_ONLY)
        return True

    def condition_of(self, key: Key) -> Condition | None:
        """The route's condition Guarded, if it has a valid guard. It is Unknown until the issuer has been asked."""
        if (guard := self._guards.get(key)) is None:
            return None
        limit = f"Each may make {guard.spec.rate_limit} calls." if guard.rate else ""
        if (issuer := guard.issuer) is None:
            reason, who = (
                ("ApiKey", "Callers need an API key.") if guard.auth_type else ("RateLimit", "Anyone may call.")
            )
            return condition(GUARDED, True, reason, f"{who} {limit}".strip())
        if issuer.has_keys:
            stale = f"Its last keys stay in use, as {issuer.error}." if issuer.error else ""
            return condition(
                GUARDED, True, "Jwt", " ".join(filter(None, [f"Callers need a token of {issuer.url}.", limit, stale]))
            )
        if issuer.error:
            return condition(GUARDED, False, "IssuerUnavailable", f"No token can be checked: {issuer.error}.")
        return condition(GUARDED, None, "FetchingKeys")

    def metrics(self, others: Iterable[Reading]) -> str:
        """`others` are from the router's other processes."""
        if not self._guards:
            return ""
        refusals: Counter[tuple[str, str, str]] = Counter()
        for reading in chain(self._responses.metrics.readings(), others):
            namespace, function, path = reading.key
            for status, histogram in reading.to_head.items() if namespace and not function else ():
                refusals[namespace, path, str(status)] += sum(histogram.counts)
        issuers = [one.issuer for one in self._tokens.followed.values()] if self._tokens else []
        are_up = {(issuer.url,): float(issuer.has_keys and not issuer.error) for issuer in issuers}
        return render({REFUSALS: refusals, ISSUER_UP: are_up, LIMITS_UNSHARED: self._limiter.is_failing})

    def _identify(self, request: Request, guard: Guard) -> Caller | Failure | None:
        """None if that takes a fetch of the issuer's keys."""
        if guard.auth_type == "apikey":
            key = api_key(request)
            return self._callers.get((guard, key)) or self._caller_with_key(key, guard)
        if guard.issuer is None or self._tokens is None:
            return _NO_ISSUER if guard.auth_type else ANONYMOUS
        if not (token := bearer_token(request)):
            return _NO_TOKEN
        outcome = self._tokens.caller_of(token, guard.issuer, guard.audiences)
        return _bad_token(outcome) if isinstance(outcome, str) else outcome

    def _caller_with_key(self, key: bytes, guard: Guard) -> Caller | Failure:
        namespace, route = guard.key
        for found in self._keys.find(key):
            if found.metadata.namespace == namespace and route in found.spec.routes:
                self._callers[guard, key] = caller = key_caller(found.metadata.name)
                return caller
        return _NO_KEY if not key else _BAD_KEY if self._key_objects.covers(namespace) else _NO_KEYS_READ

    def _bucket(self, request: Request, guard: Guard, caller: Caller) -> int:
        if caller.name:
            return bucket_of(ClientKind.SUBJECT if guard.issuer else ClientKind.KEY, guard.bucket_prefix + caller.name)
        return bucket_of(ClientKind.ADDRESS, guard.bucket_prefix + network_of(self._header_policy.address_of(request)))

    def _refuse(self, request: Request, guard: Guard, failure: Failure, cors: Cors | None) -> None:
        self._responses.fail_for(guard.refusals, request, failure, cors)

    def _refuse_or_wait(
        self, request: Request, guard: Guard, failure: Failure | None, cors: Cors | None, again: Handler
    ) -> None:
        if failure is not None or guard.waiting >= WAITING_PER_ROUTE or self._waiting >= WAITING_IN_ALL:
            self._refuse(request, guard, failure or _NO_ISSUER, cors)
        else:
            guard.waiting, self._waiting = guard.waiting + 1, self._waiting + 1
            self._background.spawn("wait for an issuer's keys", self._once_fetched(request, guard, cors, again))

    async def _once_fetched(self, request: Request, guard: Guard, cors: Cors | None, again: Handler) -> None:
        from fissile.auth.issuers import InvalidToken
        from fissile.auth.jwks import IssuerUnavailable

        assert guard.issuer
        try:
            await guard.issuer.verify(bearer_token(request).decode("latin-1"), guard.audiences)
            if not request.gone:
                again(request)  # from the start, as its route may have changed meanwhile
        except InvalidToken as error:
            self._refuse(request, guard, _bad_token(str(error)), cors)
        except IssuerUnavailable:
            self._refuse(request, guard, _NO_ISSUER, cors)
        except Exception:
            request.connection.on_handler_error()
        finally:
            guard.waiting, self._waiting = guard.waiting - 1, self._waiting - 1

    def _on_trigger(self, old: HTTPTrigger | None, new: HTTPTrigger | None) -> None:
        key = latest(old, new).key
        is_guarded = new and new.spec.is_guarded and not new.metadata.deletion_timestamp
        spec = new.spec if new and is_guarded and not (new.unsupported or route_error(new.spec)) else None
        before = self._guards.get(key)
        if (before.spec if before else None) == spec:
            return
        self._guards.pop(key, None)  # first, so that a failure below leaves the route refusing
        self._callers.clear()
        issuer = self._issuer_of(key, spec.auth) if spec and spec.auth and spec.auth.type == "jwt" else None
        if spec:
            self._guards[key] = Guard(
                key,
                spec,
                spec.auth_type,
                parse_rate(spec.rate_limit),
                " ".join([*key, spec.rate_limit, ""]).encode(),
                self._responses.metrics.hold((key[0], "", spec.path)),
                issuer,
                tuple(spec.auth.audiences if spec.auth else ()),
            )
        if before:
            self._responses.metrics.release((key[0], "", before.spec.path))
            if before.issuer and self._tokens:
                self._tokens.release(key, but=issuer)

    def _issuer_of(self, key: Key, auth: RouteAuth) -> "Issuer":
        if self._tokens is None:
            # PyJWT costs memory, and most installs do without.
            from fissile.auth.jwks import FetchPolicy
            from fissile.services.router.auth.tokens import Tokens

            policy = FetchPolicy(self._trusted_issuers, allows_private=not self._is_shared)
            self._tokens = Tokens(policy, self._background, lambda route: self._routes.on_change(route))
        return self._tokens.hold(key, auth)


def _guarded_functions(trigger: HTTPTrigger) -> list[Key]:
    functions = trigger.spec.function_ref.functions if trigger.spec.is_guarded else ()
    return [(trigger.key[0], name) for name in functions]


def _bad_token(cause: str) -> Failure:
    return Failure(401, "router", f"the token is not valid: {cause}", _INVALID)
