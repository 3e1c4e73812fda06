"""The SQLite files: a run's store, and the cache of replies that runs share.

Every write is committed immediately. docs/runs.md describes the tables.
"""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from evoproc.common.errors import StoreError
from evoproc.common.notices import Notice
from evoproc.store import queries
from evoproc.store.filesystems import is_on_local_disk
from evoproc.store.metadata import RunMetadata, view_metadata
from evoproc.store.migrations import APPLICATION_ID, FORMAT_VERSION, migrate_database

STORE_NAME = "run.sqlite"
_UNSUPPORTED_FIELDS_PREFIX = "left out by "  # followed by a model's identity, as a key in `meta`
_NULLABLE_JSON_COLUMNS = frozenset({"details", "metrics"})  # None is stored as SQL NULL
_JSON_COLUMNS = _NULLABLE_JSON_COLUMNS.union(
    {"value", "request", "definition", "target", "prediction", "trace", "metadata"}
)


class Store:
    """A connection to the SQLite file at `path`, safe for concurrent threads and processes.

    A file older than `format_version` is migrated: in a temporary copy if `read_only` is set.
    If `path` is None, the store is in memory.
    """

    def __init__(
        self, path: Path | None, *, read_only: bool = False, format_version: int = FORMAT_VERSION
    ) -> None:
        self.path = path or Path(":memory:")
        self.is_temporary_copy = False
        self._lock = threading.Lock()
        with self._lock_connection():
            mode = "ro" if read_only else "rwc"
            self._db = _open_connection(
                f"{path.resolve().as_uri()}?mode={mode}" if path else ":memory:"
            )
            needs_migration = self._read_format_version(read_only) < format_version
            if path and not read_only:
                self._set_journal_mode()
            if read_only and needs_migration:
                self._switch_to_temporary_copy()
            if needs_migration:
                migrate_database(self._db, format_version)

    def _read_format_version(self, read_only: bool) -> int:
        application_id, version, table_count = self._db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application_id != APPLICATION_ID and (table_count or read_only):
            raise StoreError(f"{self.path} is not an evoproc store")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format {version}, from a newer evoproc; upgrade to open it"
            )
        return int(version)

    def _set_journal_mode(self) -> None:
        """Use a write-ahead log, except on a network disk, which lacks shared memory."""
        if not is_on_local_disk(self.path):
            self._db.execute("PRAGMA journal_mode = DELETE")
            return
        # The switch fails without waiting if another process is making it. Either mode is safe.
        with contextlib.suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")

    def _switch_to_temporary_copy(self) -> None:
        copy = _open_connection("")  # SQLite deletes an unnamed database when it is closed
        self._db.backup(copy)
        self._db.close()
        self._db = copy
        self.is_temporary_copy = True

    @contextlib.contextmanager
    def _lock_connection(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            may_be_full = "disk is full" in str(error) or "I/O" in str(error)
            hint = "; free some space on its disk" if may_be_full else ""
            raise StoreError(f"cannot use {self.path}: {error}{hint}") from error

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """Return the rows of `query`, bound to `parameters`, with JSON columns decoded."""
        with self._lock_connection():
            cursor = self._db.execute(query, parameters)
            names = [column[0] for column in cursor.description or ()]
            rows = [dict(zip(names, values, strict=True)) for values in cursor]
        for name in _JSON_COLUMNS.intersection(names):
            for row in rows:
                if row[name] is not None:
                    row[name] = json.loads(row[name])
        return rows

    def insert_rows(self, table: str, *rows: Mapping[str, Any], replace: bool = False) -> None:
        """Insert `rows` in one transaction. An existing row is kept unless `replace` is set."""
        if not rows:
            return
        verb = "REPLACE" if replace else "INSERT OR IGNORE"
        columns = ",".join(rows[0])
        placeholders = ",".join("?" * len(rows[0]))
        values = [_encode_row(row) for row in rows]
        with self._lock_connection(), self._db:
            if len(rows) > 1:  # one statement is a transaction already
                self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(f"{verb} INTO {table} ({columns}) VALUES ({placeholders})", values)

    def clear_table(self, table: str) -> None:
        with self._lock_connection():
            self._db.execute(f"DELETE FROM {table}")

    @property
    def meta(self) -> RunMetadata:
        """A read-only view of the table `meta`. Each access to a key is a query."""
        return view_metadata(self)

    def set_meta(self, **values: Unpack[RunMetadata]) -> None:
        rows = [{"key": key, "value": value} for key, value in values.items()]
        self.insert_rows("meta", *rows, replace=True)

    def get_unsupported_fields(self, identity: str) -> set[str]:
        """Return the request fields that the model `identity` rejected, in the shared cache."""
        try:
            return set(queries.get_meta_value(self, _UNSUPPORTED_FIELDS_PREFIX + identity))
        except KeyError:
            return set()

    def add_unsupported_fields(self, identity: str, fields: set[str]) -> None:
        value = sorted(fields | self.get_unsupported_fields(identity))
        row = {"key": _UNSUPPORTED_FIELDS_PREFIX + identity, "value": value}
        self.insert_rows("meta", row, replace=True)

    def add_notice(self, notice: Notice) -> None:
        self.insert_rows("notices", notice._asdict())

    def copy_to(self, path: Path) -> None:
        """Write a backup to `path` that needs no write-ahead log."""
        with self._lock_connection(), contextlib.closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def overwrite_with(self, other: Store) -> None:
        """Replace all content with that of `other`, in one transaction."""
        with self._lock_connection():
            other._db.backup(self._db)

    def merge_wal(self) -> None:
        """Merge the write-ahead log into the file, so that it opens on a read-only disk."""
        # This fails while a reader has the log open, which loses no data.
        with self._lock, contextlib.suppress(sqlite3.OperationalError):
            self._db.execute("PRAGMA busy_timeout = 0")
            self._db.execute("PRAGMA journal_mode = DELETE")

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _open_connection(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, uri=True, timeout=60, isolation_level=None, check_same_thread=False)


def _encode_row(row: Mapping[str, Any]) -> list[Any]:
    return [_encode_value(column, value) for column, value in row.items()]


def _encode_value(column: str, value: Any) -> Any:
    is_null = value is None and column in _NULLABLE_JSON_COLUMNS
    return json.dumps(value) if column in _JSON_COLUMNS and not is_null else value
