"""The functions that are under load while the faults happen."""

from dataclasses import dataclass

from tests.faults.traffic import echo

SLOTS, MOST_WORKERS = 3, 2


@dataclass(frozen=True)
class Steady:
    env: str
    secret: str
    pooled: str
    deployed: str

    @property
    def names(self):
        return [self.pooled, self.deployed]


def deploy_steady(site):
    """One of each executor, which both read the variable TOKEN from one Secret."""
    env = site.environment()
    secret = site.secret(f"{env}-token", value="first")["name"]
    variables = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": secret, "key": "value"}}}]
    strategy = {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 1}
    deployed = site.deploy(env, echo(), env=variables, strategy=strategy, wait=False)
    pooled = site.deploy(env, echo(), env=variables, requestsPerPod=SLOTS, concurrency=MOST_WORKERS, idletimeout=900)
    site.loaded(deployed)
    return Steady(env, secret, pooled, deployed)
