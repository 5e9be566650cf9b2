"""SQS and Kinesis on moto, and a small Pub/Sub server for Google's real client."""

import itertools
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import grpc
from google import pubsub_v1 as pubsub
from moto.server import ThreadedMotoServer

from tests.support.aws import Aws
from tests.support.brokers import LOOPBACK, Server, free_ports


class Moto(Server):
    """moto keeps its state in the process, so that outlives the server."""

    def __init__(self, folder):
        (self.port,) = free_ports(1)
        self.aws = Aws(f"http://{LOOPBACK}:{self.port}")
        self.parameters = {"awsRegion": "us-east-1", "awsEndpoint": self.aws.endpoint}
        self.parameters |= {"awsAccessKeyID": "testing", "awsSecretAccessKey": "testing"}

    def start(self):
        self._server = ThreadedMotoServer(LOOPBACK, self.port, verbose=False)
        self._server.start()
        # moto's backends are not safe for threads. A receive that waits is let through, or it would hold up the rest.
        inner, lock = self._server._server.app, threading.Lock()

        def in_turn(environ, respond):
            if environ.get("HTTP_X_AMZ_TARGET", "").endswith("ReceiveMessage"):
                return inner(environ, respond)
            with lock:
                return list(inner(environ, respond))

        self._server._server.app = in_turn

    def stop(self):
        self._server.stop()


class Sqs(Moto):
    type = "aws-sqs-queue"

    def start(self):
        # moto works out these three, which nothing here reads, over the whole queue for each message that it moves.
        counts = (f"approximate_number_of_messages{which}" for which in ("", "_delayed", "_not_visible"))
        self._uncounted = mock.patch.multiple("moto.sqs.models.Queue", **dict.fromkeys(counts, 0))
        self._uncounted.start()
        super().start()

    def stop(self):
        super().stop()
        self._uncounted.stop()

    async def create(self, *topics):
        client = self.aws.client("sqs")
        for topic in topics:
            client.create_queue(QueueName=topic)
        return self.parameters

    async def send(self, topic, parameters, bodies, headers=None):
        client = self.aws.client("sqs")
        url = client.get_queue_url(QueueName=topic)["QueueUrl"]
        entries = [{"Id": str(at), "MessageBody": body.decode()} for at, body in enumerate(bodies)]
        for start in range(0, len(entries), 10):
            client.send_message_batch(QueueUrl=url, Entries=entries[start : start + 10])


class Kinesis(Moto):
    type = "aws-kinesis-stream"
    is_ordered = True

    def split(self, topic):
        """Halves every shard. moto would move a parent's records and never end it; here it does as AWS documents."""
        from moto.kinesis.models import KinesisBackend, Stream, decompose_shard_iterator

        client, get_records, shard_for = (
            self.aws.client("kinesis"),
            KinesisBackend.get_records,
            Stream.get_shard_for_key,
        )
        split_shard = Stream.split_shard

        def keeping_records(stream, name, *rest):
            records, stream.shards[name].records = stream.shards[name].records, {}
            split_shard(stream, name, *rest)
            stream.shards[name].records = records

        def among_the_open(stream, *keys):
            return shard_for(mock.Mock(shards={n: one for n, one in stream.shards.items() if one.is_open}), *keys)

        def ending(backend, arn, iterator, limit):
            following, records, behind = get_records(backend, arn, iterator, limit)
            stream, shard, _ = decompose_shard_iterator(iterator)
            return following if records or backend.streams[stream].shards[shard].is_open else None, records, behind

        with mock.patch.object(Stream, "split_shard", keeping_records):
            for shard in client.list_shards(StreamName=topic)["Shards"]:
                middle = sum(map(int, shard["HashKeyRange"].values())) // 2
                client.split_shard(StreamName=topic, ShardToSplit=shard["ShardId"], NewStartingHashKey=str(middle))
        patches = ExitStack()
        patches.enter_context(mock.patch.object(Stream, "get_shard_for_key", among_the_open))
        patches.enter_context(mock.patch.object(KinesisBackend, "get_records", ending))
        return patches

    async def create(self, *topics):
        client = self.aws.client("kinesis")
        for topic in topics:
            client.create_stream(StreamName=topic, ShardCount=2)
        return self.parameters

    async def send(self, topic, parameters, bodies, headers=None):
        client = self.aws.client("kinesis")
        records = [{"Data": body, "PartitionKey": body[-1:].decode()} for body in bodies]
        for start in range(0, len(records), 500):
            client.put_records(StreamName=topic, Records=records[start : start + 500])


class PubSub(Server):
    """Each topic has one subscription of its own name. A message comes again when its deadline passes."""

    type = "gcp-pubsub"

    def __init__(self, folder):
        self.address = f"{LOOPBACK}:{free_ports(1)[0]}"
        self.parameters = {"projectID": "shop", "emulatorHost": self.address}
        self._messages, self._due, self._ids = defaultdict(dict), {}, itertools.count()
        self._lock = threading.Condition()

    def start(self):
        def method(work, request):
            def locked(asked, _):
                with self._lock:
                    answer = work(asked)
                return b"" if answer is None else type(answer).serialize(answer)

            return grpc.unary_unary_rpc_method_handler(locked, request.deserialize)

        services = {
            "Publisher": {"Publish": method(self._publish, pubsub.PublishRequest)},
            "Subscriber": {
                "Pull": method(self._pull, pubsub.PullRequest),
                "Acknowledge": method(self._acknowledge, pubsub.AcknowledgeRequest),
                "ModifyAckDeadline": method(self._modify, pubsub.ModifyAckDeadlineRequest),
            },
        }
        handlers = [grpc.method_handlers_generic_handler(f"google.pubsub.v1.{n}", m) for n, m in services.items()]
        self._server = grpc.server(ThreadPoolExecutor(8), handlers)
        self._server.add_insecure_port(self.address)
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _publish(self, asked):
        ids = [str(next(self._ids)) for _ in asked.messages]
        self._messages[asked.topic.replace("/topics/", "/subscriptions/")].update(zip(ids, asked.messages, strict=True))
        self._lock.notify_all()
        return pubsub.PublishResponse(message_ids=ids)

    def _pull(self, asked):
        stored = self._messages[asked.subscription]

        def due():
            free = (id_ for id_ in stored if self._due.get(id_, 0) <= time.monotonic())
            return list(itertools.islice(free, asked.max_messages))

        ids = self._lock.wait_for(due, 0.5)
        self._due |= dict.fromkeys(ids, time.monotonic() + 10)
        return pubsub.PullResponse(received_messages=[{"ack_id": id_, "message": stored[id_]} for id_ in ids])

    def _acknowledge(self, asked):
        for id_ in asked.ack_ids:
            self._messages[asked.subscription].pop(id_, None)

    def _modify(self, asked):
        self._due |= dict.fromkeys(asked.ack_ids, time.monotonic() + asked.ack_deadline_seconds)
