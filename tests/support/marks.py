import pytest


def long_but(values, *quick):
    """Parameters of which only these run without `--long`."""
    return [pytest.param(value, marks=() if value in quick else pytest.mark.long) for value in values]
