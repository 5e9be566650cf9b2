import secrets

import pytest

from tests.support.aws import moto_server
from tests.support.seaweedfs import seaweedfs_server

SEAWEEDFS = pytest.param("seaweedfs", marks=pytest.mark.full)
on_both = pytest.mark.parametrize("aws", ["moto", SEAWEEDFS], indirect=True)
on_seaweedfs = pytest.mark.parametrize("aws", [SEAWEEDFS], indirect=True)


@pytest.fixture(scope="module")
def moto():
    with moto_server() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    """Shared, as in a server's first 15 s a write to a second bucket waits."""
    with seaweedfs_server() as server:
        yield server


@pytest.fixture
def aws(request, monkeypatch):
    """moto, unless the test is marked `on_both` or `on_seaweedfs`."""
    return use(request.getfixturevalue(getattr(request, "param", "moto")), monkeypatch)


@pytest.fixture
def s3(aws):
    return aws.client("s3")


@pytest.fixture
def name():
    return f"archives-{secrets.token_hex(4)}"


def use(server, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.delenv("AWS_REGION", raising=False)
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    return server
