"""JSON merge patches (RFC 7386)."""

from fissile.model.schema.fields import Json


def merge_patch(old: Json, new: Json) -> Json:
    """The patch that makes `new` of `old`."""
    change: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != old.get(key):
            both = isinstance(value, dict) and isinstance(old.get(key), dict)
            change[key] = merge_patch(old[key], value) if both else value
    return change
