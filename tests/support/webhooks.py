"""The webhook, served from the test's own process."""

import asyncio
from contextlib import asynccontextmanager

from fissile.base.tasks import running
from fissile.services.webhook.service import serve
from fissile.settings.webhook import WebhookSettings


@asynccontextmanager
async def webhook(folder, address="127.0.0.1", port=0):
    """Yields its URL. `folder` holds the certificate."""
    listening = asyncio.get_running_loop().create_future()
    settings = WebhookSettings(port=port, cert_dir=str(folder), reload_seconds=0.05)
    async with running({"webhook": serve(settings, address, listening.set_result)}):
        yield f"https://{address}:{await listening}"
