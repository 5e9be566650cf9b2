"""Group names are hashes. If one changes, an upgrade replaces every such pool, Deployment or builder."""

from dataclasses import dataclass, replace

import pytest

from fissile.services.builder.plan import BuilderConfig, builder_of
from fissile.services.executor.plan import environment_pool
from fissile.settings.builder import BuilderSettings
from fissile.workers.base import Template
from tests.executor.samples import environment, function, plan

VARIABLES = [{"name": "MODE", "value": "fast"}]
CONTAINER = {"strategy": {"ExecutorType": "container"}, "podspec": {"containers": [{"name": "web", "image": "web"}]}}
BUILDS = environment(builder={"image": "example.com/builder"})
GROUPS = {
    "pool": environment_pool(environment()),
    "pool with other resources": plan(function(resources={"limits": {"memory": "256Mi"}})).pool,
    "function's own pool": plan(function(env=VARIABLES)).private_pool,
    "newdeploy": plan(function(strategy={"ExecutorType": "newdeploy"}, env=VARIABLES)).deployment,
    "container": plan(function(**CONTAINER)).deployment,
    "builder": builder_of(BUILDS, BuilderConfig(BuilderSettings(), None)),
}


@pytest.mark.parametrize(
    ("group", "name", "version"),
    [
        ("pool", "poolmgr-python-team-c1a976945d", "a453c9d920606b9e"),
        ("pool with other resources", "poolmgr-python-team-101b00f5fc", "813efbaec8b70bf7"),
        ("function's own pool", "poolmgr-hello-team-3028ece91f", "8f6b823b144d40ef"),
        ("newdeploy", "newdeploy-hello-team--0123456789abcdef", "8f6b823b144d40ef"),
        ("container", "container-hello-team--0123456789abcdef", "ef8132bbf20ae66c"),
        ("builder", "builder-python-0c247052b4", "0c247052b424a0af"),
    ],
)
def test_a_group_keeps_the_name_and_version_that_installs_already_have(group, name, version):
    assert (GROUPS[group].name, GROUPS[group].version) == (name, version)


def test_a_new_field_of_a_template_is_hashed_only_once_it_is_set():
    @dataclass(frozen=True, kw_only=True)
    class Later(Template):
        gpus: int = 0

    later = Later(container_name="python")
    assert later.hashed() == Template(container_name="python").hashed()
    assert replace(later, gpus=1).hashed() == later.hashed() | {"gpus": 1}
