import pytest

from tests.pulumi.declared import of_stack


@pytest.fixture(scope="session")
def stacks():
    """What each of the repository's stacks declares."""
    return {name: of_stack(name) for name in ("dev", "staging", "prod")}
