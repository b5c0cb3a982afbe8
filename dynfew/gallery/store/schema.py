"""The gallery's tables, and the migrations that bring every earlier format up to them.

A new gallery runs all of the migrations, so it cannot differ from an old one that was upgraded.
Never change what a released migration produces: add another.
"""

import collections
import json
import sqlite3

from dynfew.base import storage
from dynfew.images.reading import digest

APPLICATION_ID = int.from_bytes(b"dynf")
DROPPED_APPLICATION_ID = int.from_bytes(b"dynd")


def _format_1(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    database.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, value)")
    database.execute(
        """CREATE TABLE examples (
            id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, label TEXT NOT NULL,
            path TEXT, features BLOB NOT NULL, thumbnail BLOB NOT NULL
        )"""
    )
    database.execute("CREATE INDEX by_label ON examples (label, digest)")


def _format_2(database: sqlite3.Connection) -> None:
    for statement in (
        """CREATE TABLE pictures (
            example INTEGER PRIMARY KEY, is_thumbnail INTEGER NOT NULL, data BLOB NOT NULL
        )""",
        # `backbone` is a fingerprint. A vector is float32, and patches are int8 [count, width].
        """CREATE TABLE embeddings (
            example INTEGER NOT NULL, backbone TEXT NOT NULL, vector BLOB NOT NULL,
            patch_count INTEGER NOT NULL, patches BLOB NOT NULL, PRIMARY KEY (example, backbone)
        )""",
        """CREATE TABLE networks (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            backbone TEXT NOT NULL, backbone_name TEXT NOT NULL, model_name TEXT
        )""",
        # The fit and each network's weights, cut into parts.
        """CREATE TABLE archives (
            name TEXT NOT NULL, part INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (name, part)
        )""",
        # `settings` is JSON: {name: [before, after]}.
        """CREATE TABLE changes (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            time TEXT NOT NULL, action TEXT NOT NULL, settings TEXT NOT NULL,
            removed INTEGER NOT NULL
        )""",
        # An example that was added has no old label, and one that was dropped no new one.
        """CREATE TABLE moves (
            change INTEGER NOT NULL, example INTEGER NOT NULL, old_label TEXT, new_label TEXT,
            PRIMARY KEY (example, change)
        ) WITHOUT ROWID""",
        "CREATE INDEX by_change ON moves (change)",
        "INSERT INTO pictures SELECT id, 1, thumbnail FROM examples",
        """INSERT INTO embeddings SELECT id, value, features, 0, x''
            FROM examples, settings WHERE name = 'backbone'""",
        *_rebuilt(
            "examples",
            """id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE,
                label TEXT NOT NULL, path TEXT, listed_in TEXT, enrolled TEXT""",
            "id, digest, label, path, NULL, NULL",
        ),
        "CREATE INDEX by_label ON examples (label, digest)",
        "DELETE FROM settings WHERE name = 'fit'",
    ):
        database.execute(statement)
    settings = dict(database.execute("SELECT name, value FROM settings"))
    if network := settings.get("network"):
        meta, _ = storage.unpack(network, arrays=False)
        source = meta["backbone"]["source"] or meta["backbone"]["kind"]
        named = {
            "hf://facebook/dinov2-small": "dinov2_small",
            "hf://timm/resnet50.a1_in1k": "resnet50",
        }
        name = named.get(source, source.replace("\\", "/").rpartition("/")[2])
        row = settings["backbone"], name, "trained" if meta["trained_on"] else None
        database.execute("INSERT INTO networks VALUES (1, ?, ?, ?)", row)
        database.execute("INSERT INTO archives VALUES ('network 1', 0, ?)", (network,))
        database.execute("UPDATE settings SET value = 1 WHERE name = 'network'")
        database.execute("DELETE FROM settings WHERE name = 'backbone'")


def _format_3(database: sqlite3.Connection) -> None:
    def class_of(column: str) -> str:
        return f"(SELECT classes.id FROM classes WHERE classes.label = {column})"

    for statement in (
        # A class without examples stays for as long as the history names it.
        """CREATE TABLE classes (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            label TEXT NOT NULL, role TEXT NOT NULL, description TEXT
        )""",
        "CREATE INDEX class_by_label ON classes (label)",
        "INSERT INTO classes VALUES (1, '', 'pile', NULL)",
        """INSERT INTO classes (label, role) SELECT label, 'ordinary' FROM (
            SELECT label FROM examples
            UNION SELECT old_label FROM moves UNION SELECT new_label FROM moves
        ) WHERE label != ''""",
        # `box` is JSON: [left, top, right, bottom]. `listed_in` is the label file that named the
        # example, if one did.
        *_rebuilt(
            "examples",
            """id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE,
                class INTEGER NOT NULL, path TEXT, box TEXT, listed_in TEXT, enrolled TEXT""",
            f"id, digest, {class_of('examples.label')}, path, NULL, listed_in, enrolled",
        ),
        "CREATE INDEX by_class ON examples (class, digest)",
        # An example that was added has no old class, and one that was dropped no new one.
        *_rebuilt(
            "moves",
            """change INTEGER NOT NULL, example INTEGER NOT NULL,
                old_class INTEGER, new_class INTEGER, PRIMARY KEY (example, change)""",
            f"change, example, {class_of('old_label')}, {class_of('new_label')}",
        ),
        "CREATE INDEX by_change ON moves (change)",
        # A change to one column of a class's row, such as its label.
        """CREATE TABLE edits (
            change INTEGER NOT NULL, class INTEGER NOT NULL, field TEXT NOT NULL, old, new
        )""",
        # A change to where an example's photo is. Each place is JSON: [path, box, listed_in].
        """CREATE TABLE relocations (
            change INTEGER NOT NULL, example INTEGER NOT NULL, old TEXT NOT NULL, new TEXT NOT NULL
        )""",
        # The text tower's float32 vector for each label or description, beside this `backbone`.
        """CREATE TABLE texts (
            text TEXT NOT NULL, backbone TEXT NOT NULL, vector BLOB NOT NULL,
            PRIMARY KEY (text, backbone)
        )""",
        # `history` explains the states. `since` is when the change entered its state.
        "ALTER TABLE changes ADD COLUMN state TEXT NOT NULL DEFAULT 'done'",
        "ALTER TABLE changes ADD COLUMN since TEXT",
        "UPDATE changes SET since = time",
        """INSERT INTO settings SELECT 'kind',
            CASE count(DISTINCT class) WHEN 1 THEN 'inspection' ELSE 'classifier' END
            FROM examples WHERE class != 1""",
        "INSERT INTO settings SELECT 'default_kind', value FROM settings WHERE name = 'kind'",
        # The class that the gallery began with, or 0 if it began with several.
        """INSERT INTO settings SELECT 'first_class',
            CASE count(DISTINCT class) WHEN 0 THEN NULL WHEN 1 THEN min(class) ELSE 0 END
            FROM examples WHERE class != 1 AND coalesce(enrolled, '') = (
                SELECT min(coalesce(enrolled, '')) FROM examples WHERE class != 1
            )""",
        """UPDATE classes SET role = 'good' WHERE role = 'ordinary'
            AND (SELECT value FROM settings WHERE name = 'kind') = 'inspection'""",
        "DELETE FROM archives WHERE name = 'fit'",
    ):
        database.execute(statement)


def _format_4(database: sqlite3.Connection) -> None:
    for statement in (
        "ALTER TABLE networks ADD COLUMN digest TEXT",  # of its archive
        "ALTER TABLE changes ADD COLUMN led_to TEXT",  # the `answering_state` after it
        "ALTER TABLE relocations ADD COLUMN is_defect_box INTEGER NOT NULL DEFAULT 0",
    ):
        database.execute(statement)
    for (number,) in database.execute("SELECT id FROM networks").fetchall():
        query = f"SELECT data FROM archives WHERE name = 'network {number}' ORDER BY part"
        data = b"".join(part for (part,) in database.execute(query))
        database.execute("UPDATE networks SET digest = ? WHERE id = ?", (digest(data), number))
    settings = dict(database.execute("SELECT name, value FROM settings"))
    if settings.get("threshold"):
        value, state = settings["threshold"].split()
        renewed = f"{value} {with_defect_boxes(database, state)}"
        database.execute("UPDATE settings SET value = ? WHERE name = 'threshold'", (renewed,))
    _record_kinds(database, settings, "done")
    _record_kinds(database, settings, "undone")
    database.execute(
        "DELETE FROM settings WHERE name IN ('chosen_kind', 'default_kind', 'first_class')"
    )


def _record_kinds(database: sqlite3.Connection, settings: storage.Json, state: str) -> None:
    """Writes into each change in this `state` what it did to the kind, for `undo` and `redo`.

    In format 3, a gallery whose kind was not chosen inspected while it had only its first class.
    """
    is_past = state == "done"
    sizes = collections.Counter(x for (x,) in database.execute("SELECT class FROM examples"))
    query = "SELECT id FROM classes WHERE role IN ('ordinary', 'good')"
    classes = [number for (number,) in database.execute(query)]
    query = "SELECT 1 FROM classes WHERE description IS NOT NULL"
    is_described = database.execute(query).fetchone()
    kind, chosen = settings.get("kind"), settings.get("chosen_kind")
    query = "SELECT id, settings FROM changes WHERE state = ? AND NOT removed ORDER BY id"
    changes = database.execute(query, (state,)).fetchall()
    for number, text in reversed(changes) if is_past else changes:  # Away from the present.
        query = "SELECT old_class, new_class FROM moves WHERE change = ?"
        for old, new in database.execute(query, (number,)):
            sizes.update({old: 1, new: -1} if is_past else {old: -1, new: 1})
        own, nearer, held = json.loads(text), kind, [x for x in classes if sizes[x] > 0]
        chosen = own.pop("chosen_kind", [chosen, chosen])[not is_past]
        inspects = len(held) == 1 and settings.get("first_class") in (None, *held)
        kind = chosen or ("inspection" if inspects and not is_described else "classifier")
        if kind != nearer:
            own["kind"] = [kind, nearer] if is_past else [nearer, kind]
        database.execute("UPDATE changes SET settings = ? WHERE id = ?", (json.dumps(own), number))


def with_defect_boxes(database: sqlite3.Connection, state: str) -> str:
    """Adds to a hash of a gallery's contents what it lacked in format 3."""
    query = """SELECT digest, box FROM examples JOIN classes ON class = classes.id
        WHERE role = 'defect' AND box IS NOT NULL ORDER BY 1"""
    boxes = database.execute(query).fetchall()
    return digest(repr((state, boxes)).encode()) if boxes else state


def _rebuilt(table: str, columns: str, values: str) -> list[str]:
    """Statements that give a table new columns. SQLite before 3.35 cannot drop a column."""
    return [
        f"CREATE TABLE rebuilt ({columns})",
        # The counter carries on, so that no id of a dropped or removed example is used again.
        f"INSERT INTO sqlite_sequence SELECT 'rebuilt', seq FROM sqlite_sequence "
        f"WHERE name = '{table}'",
        f"INSERT INTO rebuilt SELECT {values} FROM {table}",
        f"DROP TABLE {table}",
        f"ALTER TABLE rebuilt RENAME TO {table}",
    ]


_MIGRATIONS = _format_1, _format_2, _format_3, _format_4
VERSION = len(_MIGRATIONS)


def migrate(database: sqlite3.Connection, version: int) -> None:
    """Runs inside the caller's transaction, so that a kill leaves the old format whole."""
    for number, migration in enumerate(_MIGRATIONS[version:], version + 1):
        migration(database)
        database.execute(f"PRAGMA user_version = {number}")


# The file of dropped examples, which is attached as `dropped`, began with format 2. `dropped_at`
# is the time of the change that put a row there.
_DROPPED_FORMATS = {
    2: (
        f"PRAGMA dropped.application_id = {DROPPED_APPLICATION_ID}",
        """CREATE TABLE dropped.examples (
            id INT, digest TEXT, label, path, listed_in, enrolled, dropped_at TEXT
        )""",
        "CREATE TABLE dropped.pictures (example INT, is_thumbnail, data, dropped_at TEXT)",
        """CREATE TABLE dropped.embeddings (
            example INT, backbone, vector, patch_count, patches, dropped_at TEXT
        )""",
        "CREATE INDEX dropped.picture_by_id ON pictures (example)",
        "CREATE INDEX dropped.embedding_by_id ON embeddings (example)",
    ),
    3: (
        """CREATE TABLE dropped.rebuilt AS SELECT id, digest, NULL AS class, path, NULL AS box,
            listed_in, enrolled, dropped_at FROM dropped.examples""",
        "DROP TABLE dropped.examples",
        "ALTER TABLE dropped.rebuilt RENAME TO examples",
        "CREATE INDEX dropped.by_id ON examples (id)",
    ),
}


def migrate_dropped(database: sqlite3.Connection, version: int) -> None:
    for number, statements in _DROPPED_FORMATS.items():
        if number > version:
            for statement in (*statements, f"PRAGMA dropped.user_version = {number}"):
                database.execute(statement)
