"""envFrom, mountPath and streaming on a runner, through a load balancer."""

import pytest

from tests.multinode.test_serving import env, platform, site  # noqa: F401
from tests.serving.later import Streams, WholeSources

pytestmark = [pytest.mark.full, pytest.mark.long]


class TestThroughABalancer(WholeSources, Streams):
    pass
