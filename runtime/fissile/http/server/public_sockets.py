"""A public port that was opened before the server started."""

import socket
from collections.abc import Sequence
from typing import NamedTuple

from fissile.http.server.certificate_set import CertificateSet


class PublicSockets(NamedTuple):
    sockets: Sequence[socket.socket]  # they are listening
    certificates: CertificateSet | None  # None is plain HTTP
    is_held: bool  # another process keeps them open, and gives them to this one's successor
