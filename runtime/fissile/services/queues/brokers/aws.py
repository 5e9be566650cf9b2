"""A boto3 client from a trigger's parameters. With no keys among them it uses the pod's or the machine's identity."""

from typing import Any

import boto3
from botocore.config import Config

from fissile.http import proxies
from fissile.services.queues.brokers.base import CONNECT_SECONDS, THREADS
from fissile.services.queues.subscription import Subscription


def aws_client(subscription: Subscription, service: Any) -> Any:
    get = subscription.get
    session = boto3.Session(
        get("awsAccessKeyID") or None,
        get("awsSecretAccessKey") or None,
        get("awsSessionToken") or None,
        get("awsRegion"),
    )
    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=30,
        max_pool_connections=THREADS,
        retries={"mode": "standard"},
        proxies=proxies.for_boto3(get("awsEndpoint")),
    )
    return session.client(service, endpoint_url=get("awsEndpoint") or None, config=config)
