"""The feature cache: one SQLite file for each encoder key, with a row for each distinct clip.

SQLite makes a write atomic even if the process is killed or the disk is full, and lets several
processes read and write at once. It uses the rollback journal, not the write-ahead log, because
home directories on clusters are often network file systems.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from sep28k.errors import Sep28kError
from sep28k.io import open_database, settings

_FORMAT_VERSION = 1
# `layout` precedes `data` and the digest has its own index, so lookups never read the blobs.
_SCHEMA = """
    PRAGMA page_size = 16384;
    CREATE TABLE IF NOT EXISTS features (
        digest TEXT NOT NULL UNIQUE, layout TEXT NOT NULL, data BLOB NOT NULL
    );
"""


class FeatureCache:
    """The arrays of one encoder, keyed by the digest of each clip's samples."""

    def __init__(self, key: str) -> None:
        name = re.sub(r"[^\w.+-]", lambda match: f"%{ord(match[0]):02x}", key)
        directory = settings.get_cache_root() / "features" / f"v{_FORMAT_VERSION}"
        self.path: Path = directory / f"{name}.sqlite"

    def find_missing(self, digests: Iterable[str]) -> set[str]:
        """Return those of `digests` that have no array yet."""
        query = "SELECT digest FROM features WHERE digest IN (SELECT value FROM json_each(?))"
        requested = set(digests)
        with open_database(self.path, _SCHEMA) as database:
            rows = database.execute(query, [json.dumps(list(requested))])
            return requested - {digest for (digest,) in rows}

    def write(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Store `arrays` in one transaction. A digest that is present keeps its array."""
        rows = (
            (digest, json.dumps([array.dtype.str, array.shape]), array.tobytes())
            for digest, array in arrays.items()
        )
        with open_database(self.path, _SCHEMA) as database, database:
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?)", rows)

    def read(self, digests: Iterable[str]) -> Iterator[np.ndarray]:
        """Yield a read-only array for each digest, holding no lock between two of them."""
        query = "SELECT layout, data FROM features WHERE digest = ?"
        with open_database(self.path, _SCHEMA) as database:
            for digest in digests:
                rows = database.execute(query, [digest]).fetchall()
                if not rows:
                    raise Sep28kError(f"{self.path} was emptied while in use. Run again.")
                layout, data = rows[0]
                dtype, shape = json.loads(layout)
                yield np.frombuffer(data, dtype).reshape(shape)
