"""Two teams, each with a Pulumi project of its own and nothing but its own token."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from fissile.client.api import Api
from fissile.client.packaging.storage import Storage
from fissile.client.target import cluster_target
from fissile.kube.errors import Forbidden
from fissile.model.kinds import PACKAGE
from tests.archives.projects import heavy_project
from tests.cluster.installed import OTHER_TENANT
from tests.harness import engine

PROJECT = Path(__file__).parent / "projects" / "heavy"


class Team(NamedTuple):
    name: str
    api: Api
    stack: object
    answer: str

    @property
    def storage(self):
        return Storage(self.api, self.name)

    @property
    def archive(self):
        (package,) = self.api.list(PACKAGE, self.name)
        return self.storage.named_by(package["spec"]["deployment"]["url"])


def each(teams, work):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(work, teams))


@pytest.fixture(scope="module")
def teams(dev, images, pulumi_stack, tmp_path_factory):
    images.push("python-builder")
    made = []
    for name in (dev.tenant, OTHER_TENANT):
        config = dev.cluster.kubeconfig_for(name, "fissile-deployer", tmp_path_factory.mktemp(name) / "config")
        stack = pulumi_stack(name, project=PROJECT, env={"KUBECONFIG": os.fspath(config)})
        answer = heavy_project(Path(stack.workspace.work_dir, "heavy"), 50)
        made.append(Team(name, Api(cluster_target(config.read_text())), stack, answer))
    before = made[0].storage.list()
    assert engine.changes(made[0].stack, refresh=False)
    assert made[0].storage.list() == before, "a preview uploads nothing"
    each(made, lambda team: team.stack.up())
    return made


@pytest.mark.long
def test_each_uploads_50_mb_builds_and_serves(dev, teams):
    for team in teams:
        assert [package["status"]["buildstatus"] for package in team.api.list(PACKAGE, team.name)] == ["succeeded"]
    assert [dev.call(f"/{team.name}").text for team in teams] == [team.answer for team in teams]


@pytest.mark.long
def test_neither_can_list_read_or_delete_the_others_archives(teams):
    for team, other in (teams, reversed(teams)):
        assert not set(other.storage.list()) & set(team.storage.list())
        as_the_other = Storage(team.api, other.name)
        with pytest.raises(Forbidden, match="Cannot read the Secret"):
            as_the_other.list()
        for verb in (team.storage.check, team.storage.delete):
            with pytest.raises(Forbidden, match=f"belongs to namespace '{other.name}'"):
                verb(other.archive)
        assert str(other.archive) in other.storage.list()


@pytest.mark.long
def test_a_refreshed_preview_is_empty(teams):
    assert each(teams, lambda team: engine.changes(team.stack)) == [[], []]
