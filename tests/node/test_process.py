"""The jobs of a process that runs roles."""

from types import SimpleNamespace

from fissile.base.tasks import forever
from fissile.node.process import role_jobs
from fissile.settings.role import Role


def idle(context):
    return forever()


def test_what_roles_share_starts_first_then_the_nodes_own_jobs_and_then_the_roles():
    role = Role(name="idle", entry_point=f"{__name__}:idle")
    jobs = role_jobs(SimpleNamespace(run=forever), [role], {}, workers=forever())
    for job in jobs.values():
        job.close()
    assert list(jobs) == ["shared", "workers", "idle"]
