"""Generated certificates. Their clients are told to trust exactly these."""

import hashlib
import ipaddress
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def self_signed(host: str) -> dict[str, str]:
    """PEM text under `certificate` and `key`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(host.partition(".")[0])
    certificate = _for_server(_from_now(name, key.public_key()), [host]).sign(key, hashes.SHA256())
    return {"certificate": certificate.public_bytes(_PEM).decode(), "key": _pem(key)}


def new_ca(title: str) -> dict[str, str]:
    """For `issued`: PEM text under `authority` and `authorityKey`, and the server's `key`."""
    key = rsa.generate_private_key(65537, 2048)
    certificate = (
        _from_now(_name(f"{title} CA"), key.public_key())
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    servers = ec.generate_private_key(ec.SECP256R1())
    return {"authority": certificate.public_bytes(_PEM).decode(), "authorityKey": _pem(key), "key": _pem(servers)}


def issued(kept: Mapping[str, str], hosts: Sequence[str]) -> str:
    """The server's certificate. RSA's signatures have no random part, so it changes only when the hosts do."""
    issuer = x509.load_pem_x509_certificate(kept["authority"].encode())
    signer, key = (serialization.load_pem_private_key(kept[name].encode(), None) for name in ("authorityKey", "key"))
    assert isinstance(signer, rsa.RSAPrivateKey)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    serial = int.from_bytes(hashlib.sha256(" ".join([kept["authority"], *hosts]).encode()).digest()[:16])
    valid = issuer.not_valid_before_utc, issuer.not_valid_after_utc
    draft = x509.CertificateBuilder(issuer.subject, _name(hosts[0].partition(".")[0]), key.public_key(), serial, *valid)
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = _for_server(draft, hosts).add_extension(signed_by, critical=False).sign(signer, hashes.SHA256())
    return certificate.public_bytes(_PEM).decode()


def _from_now(name: x509.Name, key: ec.EllipticCurvePublicKey | rsa.RSAPublicKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(name, name, key, x509.random_serial_number(), now - _CLOCK_SKEW, now + LIFETIME)


def _for_server(draft: x509.CertificateBuilder, hosts: Sequence[str]) -> x509.CertificateBuilder:
    return (
        draft.add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _pem(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
