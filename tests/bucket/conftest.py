import secrets

import pytest

from tests.support.aws import moto_server


@pytest.fixture(scope="module")
def aws():
    with moto_server() as server, pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        patch.delenv("AWS_REGION", raising=False)
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def s3(aws):
    return aws.client("s3")


@pytest.fixture
def name():
    return f"archives-{secrets.token_hex(4)}"
