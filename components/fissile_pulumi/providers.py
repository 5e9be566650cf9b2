"""What the dynamic providers share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fissile.model.errors import UserError


@contextmanager
def without_traceback() -> Iterator[None]:
    """Pulumi shows the traceback of whatever a provider raises; a UserError from within loses its own."""
    try:
        yield
    except UserError:
        sys.tracebacklimit = 0
        raise
