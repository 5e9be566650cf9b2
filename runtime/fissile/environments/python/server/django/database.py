"""Sets up SQLite databases in the code's folder. They are this worker's own copies, so nobody else's data changes."""

import os
import sys
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connections

from ..errors import LoadError


def prepare(folder: Path) -> None:
    # A migration may write to any of the databases, so one that lies elsewhere rules out them all.
    if not settings.DATABASES or not all(_is_inside(database, folder) for database in settings.DATABASES.values()):
        return
    print(
        "Django's SQLite database is this worker's own copy, and is lost when the worker stops;"
        " keep lasting data on a database server",
        file=sys.stderr,
    )
    try:
        for alias in settings.DATABASES:
            _migrate(alias)
        if apps.is_installed("django.contrib.auth") and os.environ.get("DJANGO_SUPERUSER_PASSWORD"):
            _create_superuser()
    finally:
        connections.close_all()


def _is_inside(database: dict[str, Any], folder: Path) -> bool:
    name = str(database.get("NAME") or "")
    is_file = database.get("ENGINE") == "django.db.backends.sqlite3" and not name.startswith((":memory:", "file:"))
    return is_file and Path(name).resolve().is_relative_to(folder.resolve())


def _migrate(alias: str) -> None:
    from django.db.migrations.executor import MigrationExecutor

    Path(settings.DATABASES[alias]["NAME"]).parent.mkdir(parents=True, exist_ok=True)  # Archives have no empty folder.
    executor = MigrationExecutor(connections[alias])
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", database=alias, interactive=False, verbosity=0)


def _create_superuser() -> None:
    """Django's own command reads the variables. A user of that name who exists is left as they are."""
    from django.contrib.auth import get_user_model

    model = get_user_model()
    variable = f"DJANGO_SUPERUSER_{model.USERNAME_FIELD.upper()}"
    if not (name := os.environ.get(variable)):
        raise LoadError(f"DJANGO_SUPERUSER_PASSWORD is set, but {variable} is not; set both")
    if model._default_manager.filter(**{model.USERNAME_FIELD: name}).exists():
        return
    needs_email = "email" in model.REQUIRED_FIELDS and not os.environ.get("DJANGO_SUPERUSER_EMAIL")
    options = {"email": "admin@example.invalid"} if needs_email else {}
    try:
        call_command("createsuperuser", interactive=False, verbosity=0, **options)
    except CommandError as error:
        raise LoadError(f"the DJANGO_SUPERUSER_ variables make no user: {error}") from None
