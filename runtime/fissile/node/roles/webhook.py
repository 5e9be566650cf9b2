"""The admission webhook. The embedded node's API applies the same rules itself."""

from typing import NoReturn

from fissile.model.settings.webhook import WebhookSettings
from fissile.role.context import Context
from fissile.webhook.service import serve

EMBEDDED = False


async def run(context: Context) -> NoReturn:
    await serve(WebhookSettings.load(), context.bind, lambda _port: context.ready("webhook"))
