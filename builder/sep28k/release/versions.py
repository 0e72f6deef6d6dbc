"""Hashes of a release's values and memberships, and their record for each official version.

Unlike a Parquet file's checksum, these hashes do not depend on the writer. A recorded version is
never rewritten.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sep28k.errors import Sep28kError, format_truncated_list
from sep28k.release import shipped
from sep28k.release.manifest import ConfigEntry

#: The dataset's version. It changes whenever a value changes or a config is added.
DATASET_VERSION = "1.2.0"


def hash_json(value: object) -> str:
    """Return the SHA-256 of `value` serialized as JSON."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def hash_configs(
    table: pa.Table, configs: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, ConfigEntry]:
    """Compute the manifest entry of each config, whose row indices refer to `table`."""
    clip_ids, values_hash = np.asarray(table["clip_id"]), _hash_values(table)
    entries: dict[str, ConfigEntry] = {}
    for name, config in configs.items():
        membership_hash = hash_json({part: sorted(clip_ids[rows]) for part, rows in config.items()})
        entries[name] = {
            "splits": {part: len(rows) for part, rows in config.items()},
            "membership_sha256": membership_hash,
            "content_sha256": hashlib.sha256((values_hash + membership_hash).encode()).hexdigest(),
        }
    return entries


def _hash_values(table: pa.Table) -> str:
    """Return the SHA-256 of the table's column names, null masks and values."""
    digest = hashlib.sha256()
    for name, column in zip(table.column_names, table.columns, strict=True):
        digest.update(name.encode() + np.asarray(column.is_null()).tobytes())
        if pa.types.is_string(column.type):
            digest.update("\0".join(column.drop_null().to_pylist()).encode())
        else:
            digest.update(np.asarray(column.drop_null()).astype("<f8").tobytes())
    return digest.hexdigest()


def read_version_records() -> dict[str, dict[str, Any]]:
    """Read the `content_sha256` and `configs` of each official version."""
    return json.loads(shipped.RECORD_PATH.read_bytes())


def read_official_configs() -> dict[str, ConfigEntry]:
    """Read the part sizes and hashes of each config of the current version."""
    return read_version_records()[DATASET_VERSION]["configs"]


def validate_memberships(entries: Mapping[str, ConfigEntry]) -> None:
    """Raise `Sep28kError` unless every config of every recorded version has the same clips."""
    hashes = {name: entry["membership_sha256"] for name, entry in entries.items()}
    if changed := {
        name
        for record in read_version_records().values()
        for name, entry in record["configs"].items()
        if hashes.get(name) != entry["membership_sha256"]
    }:
        raise Sep28kError(
            f"The clips of {format_truncated_list(sorted(changed))} would change, but a config's "
            "membership is permanent. Nothing was written. Build altered tables as your own "
            "corpus (--labels), or restore the package's metadata."
        )
