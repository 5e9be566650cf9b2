"""The real brokers behind TLS, each with an authority that nothing else trusts."""

from cryptography.hazmat.primitives import serialization

from tests.support import brokers
from tests.support.certificates import trusting, write_pair


class Redis(brokers.Redis):
    def prepare(self):
        super().prepare()
        self.parameters |= {"tls": "true", "ca": write_pair(self.folder, self.host), "databaseIndex": "3"}
        self.command += ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
        self.command += ["--tls-cert-file", "tls.crt", "--tls-key-file", "tls.key"]


class Nats(brokers.Nats):
    def prepare(self):
        super().prepare()
        self.parameters = {"natsServer": self.address, "tls": "true", "ca": write_pair(self.folder, self.host)}
        self.parameters |= {
            "token": "a-nats-token",
            "natsServerMonitoringEndpoint": f"http://{self.host}:{self.ports[1]}",
        }
        self.command += ["--tls", "--tlscert", "tls.crt", "--tlskey", "tls.key", "--auth", "a-nats-token"]
        self.command += ["-m", self.ports[1]]

    async def create(self, *topics):
        import nats

        login = {"tls": trusting(self.parameters["ca"]), "token": self.parameters["token"]}
        async with await nats.connect(self.address, connect_timeout=brokers.PATIENCE, **login) as client:
            await client.jetstream(timeout=brokers.PATIENCE).add_stream(name=topics[0], subjects=list(topics))
        return self.parameters | {"stream": topics[0]}


class RabbitMq(brokers.RabbitMq):
    """It also asks for the client's certificate, whose key has a password."""

    def prepare(self):
        super().prepare()
        (client := self.folder / "client").mkdir()
        self.parameters = {"host": f"amqps://{self.address}/", "username": "guest", "password": "guest"}
        self.parameters |= {"ca": write_pair(self.folder, self.host), "cert": write_pair(client, self.host)}
        key = serialization.load_pem_private_key((client / "tls.key").read_bytes(), None)
        lock = serialization.BestAvailableEncryption(b"a-key-password")
        locked = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
        self.parameters |= {"key": locked.decode(), "keyPassword": "a-key-password"}
        options = {
            "certfile": self.folder / "tls.crt",
            "keyfile": self.folder / "tls.key",
            "cacertfile": client / "tls.crt",
            "verify": "verify_peer",
            "fail_if_no_peer_cert": "true",
        }
        file = self.folder / "rabbitmq.conf"
        settings = file.read_text().replace("listeners.tcp.1", "listeners.tcp = none\nlisteners.ssl.1")
        file.write_text(settings + "".join(f"ssl_options.{name} = {value}\n" for name, value in options.items()))


class Kafka(brokers.Kafka):
    def prepare(self):
        super().prepare()
        self.parameters = self.secure_parameters | {"tls": "true", "sasl": "SCRAM_SHA512"}
