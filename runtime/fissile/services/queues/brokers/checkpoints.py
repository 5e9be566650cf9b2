"""Who reads each Kinesis shard, and how far it has got: one DynamoDB item per shard. Every method blocks."""

import time
import uuid
from contextlib import suppress
from typing import Any

from fissile.services.queues.brokers.aws import aws_client
from fissile.services.queues.subscription import Subscription

FINISHED = "finished"  # the checkpoint of a closed shard that has been read to its end


class Checkpoints:
    def __init__(self, subscription: Subscription, stream: str) -> None:
        self._client = aws_client(subscription, "dynamodb")
        self._table = subscription.get("checkpointTable", default="fissile-checkpoints")
        self._prefix = f"{stream}/{subscription.get('consumerGroup', default=subscription.group)}/"
        self._seconds = subscription.lease_seconds
        self._owner = uuid.uuid4().hex
        try:
            self._client.describe_table(TableName=self._table)
        except self._client.exceptions.ResourceNotFoundException:
            self._create_table()

    def take(self, shard: str) -> str | None:
        """Takes or renews the lease. Gives the checkpoint, "" if there is none yet, and None if another holds it."""
        now = int(time.time())
        item = self._update(
            shard,
            "SET holder = :me, expires = :end",
            "attribute_not_exists(holder) OR holder = :me OR expires < :now",
            {":end": {"N": str(now + self._seconds)}, ":now": {"N": str(now)}},
        )
        return None if item is None else str(item.get("reached", {}).get("S", ""))

    def save(self, shard: str, checkpoint: str) -> bool:
        """False if the lease is lost."""
        return self._update(shard, "SET reached = :at", "holder = :me", {":at": {"S": checkpoint}}) is not None

    def give_up(self, shard: str) -> None:
        self._update(shard, "REMOVE holder", "holder = :me", {})

    def is_finished(self, shard: str) -> bool:
        found = self._client.get_item(TableName=self._table, Key=self._key(shard), ConsistentRead=True)
        return bool(found.get("Item", {}).get("reached") == {"S": FINISHED})

    def _key(self, shard: str) -> dict[str, Any]:
        return {"id": {"S": self._prefix + shard}}

    def _update(self, shard: str, change: str, condition: str, values: dict[str, Any]) -> dict[str, Any] | None:
        try:
            answer = self._client.update_item(
                TableName=self._table,
                Key=self._key(shard),
                UpdateExpression=change,
                ConditionExpression=condition,
                ExpressionAttributeValues={":me": {"S": self._owner}, **values},
                ReturnValues="ALL_NEW",
            )
        except self._client.exceptions.ConditionalCheckFailedException:
            return None
        return dict(answer["Attributes"])

    def _create_table(self) -> None:
        with suppress(self._client.exceptions.ResourceInUseException):
            self._client.create_table(
                TableName=self._table,
                KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
                BillingMode="PAY_PER_REQUEST",
            )
        self._client.get_waiter("table_exists").wait(
            TableName=self._table, WaiterConfig={"Delay": 1, "MaxAttempts": 30}
        )
