"""A small shop on a node, with something to show on every screen. Its past week of statistics is made up."""

import asyncio
import math
import random
import textwrap
import time
from contextlib import contextmanager, suppress

import redis

from fissile.base.errors import UserError
from fissile.client.invocations import RouterApi
from fissile.model.kinds import QUEUE_TRIGGER
from fissile.protocol.invocations import BUCKETS, Statistics
from fissile.state.history import PutMinutes
from fissile.state.sqlite import SqliteState
from tests.support.brokers import Redis
from tests.support.node import Node
from tests.support.waiting import wait_for

ASYNC = {"Prefer": "respond-async"}
CODE = {
    "storefront": """
        from fastapi import FastAPI

        app = FastAPI()
        PRICES = {"kettle": 39.0, "teapot": 24.5}


        @app.get("/")
        def home():
            return {"shop": "Tea things", "release": 1}


        @app.get("/products/{name}")
        def product(name: str):
            print(f"looking up {name}")
            return {"name": name, "price": PRICES[name], "inStock": True}
    """,
    "checkout": """
        import fissile_sdk
        from flask import request

        RATES = {"EUR": 1.0, "USD": 1.08}


        def main():
            order = request.get_json()
            print(f"order {order['id']}: {order['total']} {order['currency']}")
            fissile_sdk.spawn("send-receipt", order)
            return {"order": order["id"], "charged": in_euros(order)}


        def in_euros(order):
            return round(order["total"] / RATES[order["currency"]], 2)
    """,
    "send-receipt": """
        from flask import request


        def main():
            print("sent the receipt of", request.json["id"])
            return "sent"
    """,
    "thumbnails": "import time\ndef main():\n    time.sleep(0.05)\n    return 'busy', 503",
    "search": "def main():\n    return []",
    "nightly-report": "def main():\n    print('wrote 412 rows')\n    return 'done'",
    "stock-sync": "def main():\n    return 'ok'",
    "recommend": "import scikit_lern\ndef main():\n    return []",
}
# Calls a minute, and the bucket of the usual latency.
TRAFFIC = {
    "storefront": (420, 3),
    "search": (160, 4),
    "checkout": (34, 6),
    "send-receipt": (32, 7),
    "stock-sync": (9, 8),
}


def _past_week():
    chance, now = random.Random(7), int(time.time()) // 60 * 60
    for name, (rate, usual) in TRAFFIC.items():
        for minute in range(now - 7 * 86400, now + 1, 60):
            calls = rate * (1 + 0.5 * math.sin(minute / 13751) + 0.15 * math.sin(minute / 400 + rate))
            calls = round(calls * chance.uniform(0.85, 1.15))
            buckets = [0] * (len(BUCKETS) + 1)
            slow = round(calls * chance.uniform(0, 0.02))
            buckets[usual - 1 : usual + 3] = calls // 3, calls - calls // 3 - calls // 10 - slow, calls // 10, slow
            errors = round(calls * chance.uniform(0.1, 0.3)) * (name == "checkout" and minute > now - 720)
            yield Statistics(
                namespace="default", function=name, minute=minute, errors=errors, seconds=1, buckets=buckets
            )


async def _store(path, minutes):
    async with SqliteState(path) as state:
        await state.run(PutMinutes("sample", minutes))


@contextmanager
def shop(folder):
    """Gives the node, and the path of each screen by a name for it."""
    node = Node(folder / "home")
    node.home.root.mkdir()
    asyncio.run(_store(node.home.invocations, list(_past_week())))

    def deploy(name, change=("", ""), **settings):
        (file := folder / f"{name.replace('-', '_')}.py").write_text(
            textwrap.dedent(CODE[name]).lstrip().replace(*change)
        )
        with suppress(UserError):  # one does not load
            node.deploy(file, name, **settings)

    with node, Redis(folder) as broker:
        node.cli("secret", "create", "--name", "payments", "--from-literal", f"password={broker.password}")
        deploy(
            "checkout",
            variables={"REGION": "eu-west"},
            secrets={"GATEWAY_KEY": "payments:password"},
            memory=256,
            async_retry_max_attempts=3,
        )
        deploy("search", auth="apikey", rate_limit="100/s")
        deploy("nightly-report", schedule="0 3 * * *", route=False)
        deploy("stock-sync", schedule="*/5 * * * *", route=False)
        for name in ("send-receipt", "thumbnails", "recommend"):
            deploy(name, route=False)
        deploy("storefront", versioning="auto")
        deploy("storefront", ("39.0", "35.0"), variables={"BANNER": "sale"}, versioning="auto")
        node.cli("alias", "create", "--function", "storefront", "--name", "staging", "--version", "v2")
        node.cli("alias", "create", "--function", "storefront", "--name", "prod", "--version", "v1")
        canary = ("--function", "storefront", "--alias", "prod", "--version", "v2")
        node.cli("canary", "create", "--name", "spring-sale", *canary, "--increment-interval", "30m")
        node.cli("apikey", "create", "--name", "mobile-app", "--route", "search")
        queue = ("--mqtype", "redis", "--metadata", f"address={broker.address}", "--secret", "payments")
        node.cli("mqt", "create", "--name", "uploads", "--function", "thumbnails", "--topic", "uploads", *queue)
        with redis.Redis(broker.host, broker.port, password=broker.password) as client:
            client.rpush("uploads", *(f"photo-{number}" for number in range(40)))
        node.cli("tt", "run", "--name", "nightly-report")
        for number, currency in enumerate(["EUR", "USD", "CHF", "EUR", "EUR", "CHF", "USD"], 1041):
            node.call("/storefront/products/kettle")
            node.call("/checkout", json_body={"id": number, "total": 63.5, "currency": currency}, headers=ASYNC)
        router = RouterApi(node.api, "default")
        failed = wait_for(lambda: router.page(1, function="checkout", state="failed").invocations, timeout=120)[0]
        wait_for(lambda: node.read(QUEUE_TRIGGER, "uploads").status.activity.last_error)
        yield (
            node,
            {
                "overview": "",
                "function": "/functions/checkout",
                "week": "/functions/storefront?period=week",
                "broken": "/functions/recommend",
                "test": "/functions/storefront/test",
                "versions": "/functions/storefront/versions",
                "settings": "/functions/checkout/settings",
                "code": "/functions/checkout/code",
                "invocations": "/invocations?kind=async",
                "invocation": f"/invocations/{failed.invocation_id.rpartition('/')[2]}",
                "logs": "/logs",
                "triggers": "/triggers",
                "platform": "/platform",
            },
        )
