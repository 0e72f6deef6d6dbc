"""SQLite files in the cache, which survive a killed process and can be shared between processes."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from sep28k.errors import Sep28kError
from sep28k.io import settings

#: How long another process may hold a lock.
LOCK_TIMEOUT_SECONDS = 30
#: SQLite ignores Ctrl-C while it waits, so it waits this long and Python retries.
_ATTEMPT_TIMEOUT_SECONDS = 0.2


class _RetryingConnection(sqlite3.Connection):
    """A connection that waits for locks in Python."""

    directory: Path

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return self._retry_while_busy(partial(super().execute, sql, parameters))

    def executemany(self, sql: str, rows: Any, /) -> sqlite3.Cursor:
        return self._retry_while_busy(partial(super().executemany, sql, list(rows)))

    def executescript(self, sql: str, /) -> sqlite3.Cursor:
        return self._retry_while_busy(partial(super().executescript, sql))

    def __exit__(self, error_type: Any, *details: Any) -> Literal[False]:
        if error_type is None:
            self._retry_while_busy(self.commit)
        return super().__exit__(error_type, *details)

    def _retry_while_busy[T](self, operation: Callable[[], T]) -> T:
        """Call `operation` until it gets its lock, the timeout expires, or locks prove broken."""
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while True:
            try:
                return operation()
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
            # No other process knows this file, so a failure means that locks do not work here.
            with (
                TemporaryDirectory(dir=self.directory) as directory,
                closing(sqlite3.connect(Path(directory, "probe"), timeout=0)) as probe,
            ):
                probe.execute("BEGIN EXCLUSIVE")


@contextmanager
def open_database(path: Path, schema: str) -> Iterator[sqlite3.Connection]:
    """Yield a connection with `schema` applied. Commit with `with connection:`."""
    try:
        with settings.explain_cache_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            path, timeout=_ATTEMPT_TIMEOUT_SECONDS, factory=_RetryingConnection
        )
        connection.directory = path.parent
        with closing(connection):
            connection.executescript(schema)
            yield connection
    except sqlite3.OperationalError as error:
        raise Sep28kError(
            f"The cache {path} cannot be used ({error}). It must be writable, on a file system "
            "with working locks, and not held by a stopped process. Name a directory on a local "
            "disk in SEP28K_HOME or --home."
        ) from error
    except sqlite3.DatabaseError as error:
        raise Sep28kError(f"{path}: {error}. It is only a cache, so delete it.") from error
