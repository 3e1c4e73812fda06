"""The tables of each format version. A new store is created by running every migration in order.

To change the format, add a migration here and a fixture under tests/fixtures. Never edit one
that has been released.
"""

import sqlite3

APPLICATION_ID = 0x45565052  # "EVPR"

_TO_VERSION_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)",
    """CREATE TABLE calls (
        key TEXT PRIMARY KEY, model TEXT, request TEXT, text TEXT, finish TEXT,
        prompt_tokens INTEGER, completion_tokens INTEGER, from_cache INTEGER)""",
    "CREATE TABLE procedures (hash TEXT PRIMARY KEY, definition TEXT)",
    """CREATE TABLE examples (
        split TEXT, example_id TEXT, question TEXT, target TEXT, cluster TEXT,
        PRIMARY KEY (split, example_id))""",
    """CREATE TABLE rollouts (
        hash TEXT, split TEXT, example_id TEXT, prediction TEXT, outcome TEXT, calls INTEGER,
        prompt_tokens INTEGER, completion_tokens INTEGER, trace TEXT,
        PRIMARY KEY (hash, split, example_id))""",
    """CREATE TABLE results (
        procedure TEXT, split TEXT, example_id TEXT, hash TEXT,
        PRIMARY KEY (procedure, split, example_id))""",
    "CREATE TABLE candidates (number INTEGER PRIMARY KEY, value TEXT)",
)

_TO_VERSION_2 = (
    "ALTER TABLE calls ADD COLUMN cached_tokens INTEGER DEFAULT 0",
    "ALTER TABLE examples ADD COLUMN metadata TEXT DEFAULT '{}'",
    "ALTER TABLE rollouts ADD COLUMN score REAL",
    "ALTER TABLE rollouts ADD COLUMN cost REAL",
    "UPDATE rollouts SET score = (outcome = 'correct')",
    """UPDATE candidates SET value = json_set(value, '$.fate', 'over cost cap')
        WHERE json_extract(value, '$.fate') = 'too dear'""",
)

_TO_VERSION_3 = (
    "ALTER TABLE calls ADD COLUMN details TEXT",
    "CREATE TABLE computed (key TEXT PRIMARY KEY, kind TEXT, value TEXT)",
    "CREATE TABLE notices (kind TEXT, subject TEXT, message TEXT, PRIMARY KEY (kind, subject))",
)

_TO_VERSION_4 = (
    "ALTER TABLE rollouts ADD COLUMN metrics TEXT",
    "ALTER TABLE rollouts ADD COLUMN feedback TEXT",
)

MIGRATIONS = (_TO_VERSION_1, _TO_VERSION_2, _TO_VERSION_3, _TO_VERSION_4)
FORMAT_VERSION = len(MIGRATIONS)
# The last version that changed `calls` or `meta`, the only tables that the shared cache uses. It is
# not migrated further, so that installations of other versions can keep sharing it.
CACHE_FORMAT_VERSION = 3


def migrate_database(database: sqlite3.Connection, target_version: int) -> None:
    """Migrate `database` to `target_version` in one transaction, so a crash changes nothing."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Read under the lock: another process may have just migrated it.
        (version,) = database.execute("PRAGMA user_version").fetchone()
        for migration in MIGRATIONS[version:target_version]:
            for statement in migration:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {max(version, target_version)}")
