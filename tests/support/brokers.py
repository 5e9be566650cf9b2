"""Real brokers on free ports. Each keeps its messages across `stop` and `start`."""

import asyncio
import os
import signal
import socket
import subprocess
from contextlib import asynccontextmanager, suppress

from fissile.services.queues.brokers import adapter_for
from fissile.services.queues.subscription import Subscription, folded
from tests.harness import install
from tests.support.certificates import write_pair
from tests.support.waiting import wait_for

LOOPBACK = "127.0.0.1"
TIMEOUT = 180


def free_ports(count, host=LOOPBACK):
    """Below the range that outgoing connections draw from, as a port lies free while its broker restarts."""
    found = []
    while len(found) < count:
        port = 20000 + int.from_bytes(os.urandom(2)) % 9000
        with suppress(OSError), socket.create_server((host, port)):
            found = list({*found, port})
    return found


class Server:
    type: str
    parameters: dict
    is_ordered = False

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    async def create(self, *topics):
        """Gives the parameters that reach these topics."""
        return self.parameters

    def subscription(self, topic, parameters, **fields):
        named = {"namespace": "shop", "name": "orders", "function": "work", "group": f"of-{topic}"} | fields
        by_folded = {folded(name): value for name, value in parameters.items()}
        return Subscription(type=self.type, topic=topic, parameters=by_folded, **named)

    @asynccontextmanager
    async def client(self, topic, parameters, **fields):
        broker = adapter_for(self.type)(self.subscription(topic, parameters | {"concurrent": "100"}, **fields))
        try:
            await broker.open()
            yield broker
        finally:
            await broker.close()

    async def send(self, topic, parameters, bodies, headers=None):
        """Bodies that end alike have one key, and are sent in order."""
        async with self.client(f"{topic}-idle", parameters) as broker:

            async def send_all(key):
                for body in bodies:
                    if body[-1:] == key:
                        await broker.publish(topic, body, headers or {}, key if self.is_ordered else None)

            await asyncio.gather(*map(send_all, {body[-1:] for body in bodies}))


class Program(Server):
    variables = {}
    process = None

    def __init__(self, folder, host=LOOPBACK):
        self.folder, self.host, self.log = folder, host, folder / "server.log"
        self.ports = free_ports(3, host)
        self.port = self.ports[0]
        self.address = f"{host}:{self.port}"
        self.prepare()

    def start(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, self.command)),
                cwd=self.folder,
                env=os.environ | self.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(self._is_up, f"{self.type} to start", TIMEOUT)

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.type} ended:\n{self.log.read_text()[-4000:]}")
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def stop(self, how=signal.SIGTERM):
        if process := self.process:
            self.process = None
            process.send_signal(how)
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


class Redis(Program):
    type = "redis"
    password = "a-redis-password"

    def prepare(self):
        install.require("redis-server")
        self.parameters = {"address": self.address, "password": self.password}
        self.command = ["redis-server", "--bind", self.host, "--port", self.port, "--requirepass", self.password]
        self.command += ["--save", "3600 1"]

    def _is_up(self):
        return super()._is_up() and b"Ready to accept" in self.log.read_bytes()


class Nats(Program):
    type = "nats-jetstream"

    def prepare(self):
        install.require("nats-server")
        self.command = ["nats-server", "-js", "-sd", self.folder, "-a", self.host, "-p", self.port]

    def _is_up(self):
        return super()._is_up() and b"Server is ready" in self.log.read_bytes()

    async def create(self, *topics):
        import nats

        async with await nats.connect(self.address, connect_timeout=TIMEOUT) as client:
            await client.jetstream(timeout=TIMEOUT).add_stream(name=topics[0], subjects=list(topics))
        return {"natsServer": self.address, "stream": topics[0], "concurrent": "10"}


class RabbitMq(Program):
    type = "rabbitmq"

    def prepare(self):
        install.require("rabbitmq-server")
        self.parameters = {"host": f"amqp://guest:guest@{self.address}/"}
        settings = f"listeners.tcp.1 = {self.address}\ndistribution.listener.interface = {self.host}\n"
        (self.folder / "rabbitmq.conf").write_text(settings + "disk_free_limit.absolute = 1MB\n")
        self.variables = {
            "HOME": str(self.folder),
            "ERL_EPMD_ADDRESS": self.host,
            "ERL_EPMD_PORT": str(self.ports[1]),
            "RABBITMQ_DIST_PORT": str(self.ports[2]),
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        # Debian's script on PATH would change user. An epmd that the server started itself would outlive it.
        self.command = ["sh", "-c", "epmd & exec /usr/lib/rabbitmq/bin/rabbitmq-server"]

    async def create(self, *topics):
        for topic in topics:
            async with self.client(topic, self.parameters):
                pass
        return self.parameters


class Kafka(Program):
    type = "kafka"
    is_ordered = True
    partitions = 4

    def prepare(self):
        java = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{install.kafka_jars()}/*"]
        controller, secure = (f"{self.host}:{port}" for port in self.ports[1:])
        certificate = write_pair(self.folder, self.host)
        (self.folder / "pair.pem").write_text((self.folder / "tls.key").read_text() + certificate)
        self.parameters = {"bootstrapServers": self.address, "offsetResetPolicy": "earliest"}
        self.secure_parameters = {"bootstrapServers": secure, "tls": "enable", "ca": certificate}
        self.secure_parameters |= {"sasl": "plaintext", "username": "shop", "password": "a-kafka-password"}
        login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_shop="a-kafka-password";'
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller},SASL_SSL://{secure}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "pair.pem",
            "log.dirs": self.folder / "data",
            "log.cleaner.dedupe.buffer.size": 4 * 2**20,
            "num.partitions": self.partitions,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        file = self.folder / "server.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        format_ = [*java, "kafka.tools.StorageTool", "format", "-t", "AAAAAAAAQAC7AAAAAAAAAQ", "-c", file]
        for bits in (256, 512):
            format_ += ["--add-scram", f"SCRAM-SHA-{bits}=[name=shop,password=a-kafka-password]"]
        subprocess.run(format_, check=True, capture_output=True, timeout=TIMEOUT)
        self.command = [*java, "kafka.Kafka", file]
