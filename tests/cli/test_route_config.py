"""The flags that write a route's `routeConfig`."""

import pytest

from fissile.base.errors import UserError
from fissile.cli.commands.triggers.httptrigger import commands
from fissile.cli.common.exposing import set_route_config
from fissile.cli.framework.command import Invocation
from fissile.cli.framework.grammar import parse

PUBLIC = {"parentRefs": [{"name": "public", "namespace": "infra"}]}
LIVE = {"provider": "gateway", "hostnames": ["a.test"], "gateway": PUBLIC}


def edited(before, flags):
    command, spec = commands.by_name["update"], {"routeConfig": dict(before)} if before else {}
    set_route_config(
        Invocation(command, parse(command, ["--name", "web", *flags.split()], "route update")), spec, "/old"
    )
    return spec.get("routeConfig")


@pytest.mark.parametrize(
    ("before", "flags", "after"),
    [
        (None, "", None),
        (None, "--route-provider gateway", {"provider": "gateway"}),
        (None, "--gateway infra/public --route-host a.test --route-host a.test", LIVE),
        (LIVE, "--gateway - --route-host -", {"provider": "gateway"}),
        (LIVE, "--gateway own", LIVE | {"gateway": {"parentRefs": [{"name": "own"}]}}),
        (LIVE, "--route-path /a --route-annotation k=v=w", LIVE | {"path": "/a", "annotations": {"k": "v=w"}}),
        (LIVE, "--route-provider ingress --route-tls c", {"provider": "ingress", "hostnames": ["a.test"], "tls": "c"}),
        (LIVE | {"path": "/old"}, "--url /new", LIVE),
        (LIVE, "--route-provider -", None),
    ],
)
def test_an_update_changes_only_what_is_given(before, flags, after):
    assert edited(before, flags) == after


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--route-host a.test", "needs a provider"),
        ("--gateway Infra/", "does not name a Gateway"),
        ("--route-provider - --gateway own", "has no effect"),
    ],
)
def test_what_makes_no_sense_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        edited(None, flags)
