"""Who calls /mcp, and whose tools it may use: by an API key, a token of the router's login, or an issuer's token."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fissile.auth import apikeys
from fissile.auth.apikeys import ApiKeys
from fissile.model.resources.apikey import ApiKey
from fissile.model.resources.tool import NAMESPACES_CLAIM
from fissile.model.schema.fields import Key
from fissile.services.router.auth.callers import key_caller, token_caller
from fissile.services.router.mcp.catalog import Namespaces
from fissile.settings.mcp import McpOAuth

if TYPE_CHECKING:
    from fissile.auth.issuers import Issuer

Claims = Mapping[str, Any]
_NO_CREDENTIALS = "send the header Authorization: Bearer KEY, with a key from `fissile apikey create --tools`"


class Principal(NamedTuple):
    namespaces: Namespaces
    fields: Callable[[str], bytes]  # the header lines that tell a function of that namespace who has called

    def within(self, owners: Collection[str] | None) -> "Principal":
        """On a host that belongs to some namespaces, only their tools are served."""
        if owners is None:
            return self
        kept = (one for one in owners if self.namespaces is None or one in self.namespaces)
        return self._replace(namespaces=frozenset(kept))


class Refused(Exception):
    """Its text may be shown to the caller."""

    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(message)
        self.status = status


def namespaces_in(claim: object) -> Namespaces:
    """`*`, one name or a list. Anything else allows none."""
    names = claim if isinstance(claim, list) else [claim]
    return None if "*" in names else frozenset(name for name in names if isinstance(name, str))


class Authenticator:
    def __init__(self, keys: ApiKeys, login: Callable[[str], Claims | None] | None, oauth: McpOAuth | None) -> None:
        """`login` gives the claims of a token that the router's signing key has signed."""
        self._keys, self._login, self._oauth = keys, login, oauth

    def is_for_tools(self, credential: bytes, routes: Collection[Key]) -> bool:
        """Whether it is known to be for tools, and not for one of those routes."""
        if keys := self._keys_of(credential):
            return not any((key.metadata.namespace, name) in routes for key in keys for name in key.spec.routes)
        token = credential.decode("latin-1")
        return bool(token and self._login and NAMESPACES_CLAIM in (self._login(token) or ()))

    async def caller(self, credential: bytes) -> Principal:
        """Raises Refused."""
        if not credential:
            raise Refused("this needs a token from the authorization server" if self._oauth else _NO_CREDENTIALS)
        token = credential.decode("latin-1")
        if token.startswith(apikeys.PREFIX):
            if not (keys := self._keys_of(credential)):
                raise Refused("the key is unknown or revoked, or was not made with --tools")
            # One key may be stored in several namespaces, each of which has its own name for it.
            fields = {key.metadata.namespace: key_caller(key.metadata.name).fields for key in keys}
            return Principal(frozenset(fields), fields.__getitem__)
        if self._login and (claims := self._login(token)) is not None:
            if "exp" not in claims or not claims.get("sub"):
                raise Refused("the token lacks sub or exp; `fissile token create --allowed-namespaces` makes one")
            return _caller_of(claims, NAMESPACES_CLAIM)
        if self._oauth:
            return _caller_of(await self._verified(token, self._oauth), self._oauth.namespaces_claim)
        raise Refused("the token is not valid, or has expired")

    def _keys_of(self, credential: bytes) -> list[ApiKey]:
        return [key for key in self._keys.find(credential) if key.spec.tools]

    async def _verified(self, token: str, oauth: McpOAuth) -> Claims:
        from fissile.auth.issuers import InvalidToken
        from fissile.auth.jwks import IssuerUnavailable

        try:
            return await self._issuer.verify(token, [oauth.audience or oauth.resource])
        except InvalidToken as error:
            raise Refused(f"the token is not valid: {error}") from None
        except IssuerUnavailable:
            raise Refused("the issuer's keys cannot be fetched", 503) from None

    @cached_property
    def _issuer(self) -> "Issuer":
        from fissile.auth.issuers import Issuer
        from fissile.auth.jwks import FetchPolicy, fetch_keys

        assert self._oauth
        url, jwks_url = self._oauth.issuer, self._oauth.jwks_url or ""
        # The operator chose these, unlike a route's issuer.
        policy = FetchPolicy(trusted=[url, jwks_url or url], allows_private=True)
        return Issuer(url, partial(fetch_keys, url, jwks_url, policy))


def _caller_of(claims: Claims, claim: str) -> Principal:
    return Principal(namespaces_in(claims.get(claim)), lambda _namespace: token_caller(claims).fields)
