"""The webhook's HTTPS server."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from fissile.http.server.certificate import Certificate
from fissile.http.web import listening
from fissile.model.kinds import CUSTOM_KINDS
from fissile.model.schema.fields import Json
from fissile.services.context import Context
from fissile.services.webhook import own_fields, review
from fissile.settings.webhook import (
    MUTATE_PACKAGE_PATH,
    OWN_FIELDS_PATH,
    REBASE_PATH,
    UNSUPPORTED_PATH,
    WebhookSettings,
    validate_path,
)

# A review holds an object twice, and the API server takes up to 3 MiB of each.
MAX_REVIEW_BYTES = 7 * 1024 * 1024


async def run(context: Context, settings: WebhookSettings) -> NoReturn:
    await serve(settings, context.bind, lambda _port: context.ready("webhook"))


async def serve(settings: WebhookSettings, host: str | None, on_listening: Callable[[int], None]) -> NoReturn:
    certificate = Certificate(Path(settings.cert_dir), "webhook")
    async with listening(_app(), host, settings.port, tls=certificate.tls) as port:
        on_listening(port)
        await certificate.follow(settings.reload_seconds)


def _app() -> web.Application:
    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    for kind in CUSTOM_KINDS:
        app.router.add_post(validate_path(kind), _handler(partial(review.validate, kind)))
    app.router.add_post(UNSUPPORTED_PATH, _handler(review.refuse_unsupported))
    app.router.add_post(REBASE_PATH, _handler(partial(review.mutate, review.rebase)))
    app.router.add_post(
        OWN_FIELDS_PATH, _handler(partial(review.mutate, own_fields.restore, warning=own_fields.warning))
    )
    # A configuration left by Fission calls this and fails closed. Its only change is to the status, which the
    # API server would drop, so there is nothing to do but agree.
    app.router.add_post(MUTATE_PACKAGE_PATH, _handler(review.respond))
    return app


def _handler(decide: Callable[[review.Request], Json]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            response = decide(msgspec.json.decode(await request.read(), type=review.Review).request)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise web.HTTPBadRequest(text=f"the body must be an AdmissionReview: {error}") from None
        except RecursionError:
            raise web.HTTPBadRequest(text="the object is nested too deeply") from None
        return web.Response(body=msgspec.json.encode(response), content_type="application/json")

    return handle
