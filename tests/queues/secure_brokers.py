"""The real brokers behind TLS, each with an authority that nothing else trusts."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from tests.support import brokers
from tests.support.certificates import trusting, write_pair


class Redis(brokers.Redis):
    def prepare(self):
        super().prepare()
        self.parameters |= {"tls": "true", "ca": write_pair(self.folder, self.host), "databaseIndex": "3"}
        self.command += ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
        self.command += ["--tls-cert-file", "tls.crt", "--tls-key-file", "tls.key"]


class MutualRedis(Redis):
    """It asks for the client's certificate, whose key has a password."""

    def prepare(self):
        super().prepare()
        authority, certificate, key = _client_pair("a-key-password")
        (self.folder / "clients.crt").write_text(authority)
        self.parameters |= {"cert": certificate, "key": key, "keyPassword": "a-key-password"}
        self.command += ["--tls-auth-clients", "yes", "--tls-ca-cert-file", "clients.crt"]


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

        credentials = {"tls": trusting(self.parameters["ca"]), "token": self.parameters["token"]}
        async with await nats.connect(self.address, connect_timeout=brokers.TIMEOUT, **credentials) as client:
            await client.jetstream(timeout=brokers.TIMEOUT).add_stream(name=topics[0], subjects=list(topics))
        return self.parameters | {"stream": topics[0]}


class RabbitMq(brokers.RabbitMq):
    """It also asks for the client's certificate, whose key has a password."""

    def prepare(self):
        super().prepare()
        authority, certificate, key = _client_pair("a-key-password")
        (self.folder / "clients.crt").write_text(authority)
        self.parameters = {"host": f"amqps://{self.address}/", "username": "guest", "password": "guest"}
        self.parameters |= {"ca": write_pair(self.folder, self.host), "cert": certificate, "key": key}
        self.parameters["keyPassword"] = "a-key-password"
        options = {
            "certfile": self.folder / "tls.crt",
            "keyfile": self.folder / "tls.key",
            "cacertfile": self.folder / "clients.crt",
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


def _client_pair(password):
    """An authority's certificate, a client's, and the client's key. Erlang takes no client that signed its own."""
    keys, now = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "client")}, datetime.now(UTC)
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    period = now - timedelta(days=1), now + timedelta(days=1)
    certificates = [
        x509.CertificateBuilder(names["authority"], names[name], key.public_key(), x509.random_serial_number(), *period)
        .add_extension(x509.BasicConstraints(ca=name == "authority", path_length=None), critical=True)
        .sign(keys["authority"], hashes.SHA256())
        .public_bytes(Encoding.PEM)
        for name, key in keys.items()
    ]
    key = keys["client"].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password.encode()))
    return [pem.decode() for pem in (*certificates, key)]
