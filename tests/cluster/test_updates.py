"""A Deployment's pods are replaced behind stand-ins from the pool."""

import pytest

from tests.serving.test_updates import keeps_its_capacity


@pytest.mark.long
def test_newdeploy_keeps_its_capacity_through_an_update(dev):
    with dev.site(dev.tenant) as site:
        keeps_its_capacity(site)
