"""`/v1/versions/FUNCTION/named`: which of a function's versions async calls still need."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from fissile.services.router.api.messages import ApiReply, ApiRequest, Route, document
from fissile.services.router.invocations.service import Invocations
from fissile.state.queue import FindNamed

_Versions = Annotated[list[Annotated[str, Meta(pattern=r"^[-.a-z0-9]{1,253}\Z")]], Meta(max_length=10_000)]


@dataclass(eq=False)
class VersionsApi:
    invocations: Invocations

    def routes(self) -> list[Route]:
        return [Route("POST", "/v1/versions/([-.a-z0-9]{1,253})/named", self._named, for_functions=False)]

    async def _named(self, request: ApiRequest, function: str) -> ApiReply:
        finding = FindNamed((request.caller.namespace, function), request.json(_Versions))
        return document(await self.invocations.database.state.run(finding))
