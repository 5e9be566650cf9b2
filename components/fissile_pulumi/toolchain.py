"""The oldest Pulumi CLI that runs the components."""

import pulumi
from pulumi.runtime.settings import get_engine

# Stash came in 3.208, the request below in 3.217, and Pulumi.yaml's `requiredPulumiVersion` in 3.219.
LEAST_PULUMI = "3.219.0"


def require_pulumi() -> None:
    """An older engine would fail midway, at the first Stash. A user's Pulumi.yaml need not name a version."""
    # The engine of Pulumi's mocks takes no such request.
    if not hasattr(get_engine(), "RequirePulumiVersion"):
        return
    try:
        pulumi.require_pulumi_version(f">={LEAST_PULUMI}")
    except Exception as error:  # the SDK raises nothing narrower
        raise pulumi.RunError(f"Fissile needs the Pulumi CLI {LEAST_PULUMI} or later. Pulumi said: {error}") from None
