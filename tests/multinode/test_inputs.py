"""Secrets and ConfigMaps reach runners, and leave them, as they do a single node."""

import pytest

from tests.multinode.test_serving import env, platform, site
from tests.serving.scenarios import Inputs

__all__ = ["env", "platform", "site"]

pytestmark = pytest.mark.long


class TestOnRunners:
    test_rotation = Inputs.test_new_secret_values_arrive_with_no_failed_call
    test_deletion = Inputs.test_what_is_deleted_stops_serving_though_its_worker_is_warm
    test_a_deleted_key = Inputs.test_a_deleted_key_stops_serving_though_the_code_cannot_load_without_it
