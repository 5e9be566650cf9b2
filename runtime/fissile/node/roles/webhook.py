"""The admission webhook. The embedded node's API applies the same rules itself."""

from typing import NoReturn

from fissile.services.context import Context
from fissile.services.webhook.service import serve
from fissile.settings.webhook import WebhookSettings

EMBEDDED = False


async def run(context: Context) -> NoReturn:
    await serve(WebhookSettings.load(), context.bind, lambda _port: context.ready("webhook"))
