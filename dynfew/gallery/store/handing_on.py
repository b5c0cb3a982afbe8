"""A copy of a gallery that says nothing of its owner's folders."""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

from dynfew.base import disk
from dynfew.errors import DynfewError
from dynfew.gallery.store.changes import settle
from dynfew.gallery.store.database import NEEDS_VACUUM
from dynfew.gallery.store.tables import FIT, now, transaction


def write_private_copy(gallery: Path, output: Path) -> Path:
    """It answers as the gallery does, and has no paths and no history."""
    if output.exists():
        raise DynfewError(f"{output} exists: choose another name")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".dynfew-", dir=output.parent) as folder:
        copy = Path(folder, "gallery")
        with transaction(gallery) as store, contextlib.closing(sqlite3.connect(copy)) as target:
            store.connection.backup(target)
        with transaction(copy, write=True) as store:
            fit = store.archive(FIT)
            store.run("UPDATE examples SET path = NULL, listed_in = NULL")
            for table in ("changes", "moves", "edits", "relocations"):
                store.run(f"DELETE FROM {table}")
            settle(store)
            store.put_archive(FIT, fit)
            store.set(NEEDS_VACUUM, now())
        with copy.open("rb") as source, disk.replacing(output, like=gallery) as file:
            shutil.copyfileobj(source, file)
    return output
