"""Pagination of Fn's lists, by ascending name."""

import base64
from collections.abc import Iterable
from itertools import islice

from fissile.model.fn.objects import FnApiError, FnObject
from fissile.model.fn.stored import F

USUAL_PAGE = 30
LARGEST_PAGE = 100


def page_of(found: Iterable[F], cursor: str, per_page: str) -> tuple[list[F], str]:
    """The items, and the next cursor if the page is full."""
    asked = int(per_page) if per_page.isascii() and per_page.isdigit() and len(per_page) < 20 else 0
    size = min(asked or USUAL_PAGE, LARGEST_PAGE)
    ordered = sorted(found, key=_position)
    after = _position_in(cursor)
    rest = (item for item in ordered if _position(item) > after)
    page = list(islice(rest, size))
    if len(page) < size:
        return page, ""
    # Triggers of different functions may share a name, and a page may end between them.
    last, following = page[-1], next(rest, None)
    text = f"{last.name} {last.id}" if following and following.name == last.name else last.name
    return page, base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _position(item: FnObject) -> tuple[str, str]:
    return item.name, item.id


def _position_in(cursor: str) -> tuple[str, str]:
    try:
        text = base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True).decode()
    except ValueError:
        raise FnApiError("The cursor is not valid. Send the next_cursor of the page before.") from None
    name, _, id_ = text.partition(" ")
    return name, id_ or "~"
