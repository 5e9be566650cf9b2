"""The schema's table, against a store. tests/cluster/test_store.py gives it to a real API server too."""

from fissile.kube.errors import Invalid
from tests.support.objects import SCHEMA
from tests.support.stores import version


async def refusal(store, row, namespace, name):
    """The store's reason to refuse the row, or None."""
    new = row.new(namespace, name)
    if old := row.old(namespace, name):
        new["metadata"]["resourceVersion"] = version(await store.create(row.kind, old))
    try:
        row.kind.parse(await (store.replace if old else store.create)(row.kind, new))
    except Invalid as error:
        return str(error)
    return None


async def wrong_verdicts(store, rows, namespace):
    reasons = [await refusal(store, row, namespace, f"row-{index}") for index, row in enumerate(rows)]
    wrong = [(row, reason) for row, reason in zip(rows, reasons, strict=True) if bool(reason) != bool(row.fault)]
    return [f"{row}: {(reason or 'accepted')[:300]}" for row, reason in wrong]


async def test_the_store_gives_the_schemas_verdicts(store, namespace):
    assert await wrong_verdicts(store, SCHEMA, namespace) == []
