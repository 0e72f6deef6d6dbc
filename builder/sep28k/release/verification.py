"""Verify that a release marked as official has the recorded values."""

from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa

from sep28k.errors import InputError, Sep28kError
from sep28k.io import settings
from sep28k.release.manifest import Manifest
from sep28k.release.reader import Release
from sep28k.release.versions import hash_configs, hash_json, read_version_records


def verify_official_release(release: Release) -> None:
    """Raise `InputError` unless the release matches the record of its version."""
    manifest = release.manifest
    if (record := read_version_records().get(release.version)) is None:
        raise InputError(
            f"{release.directory}: this sep28k-speakers has no record of dataset "
            f"{release.version}; upgrade to open it."
        )
    # The values are hashed once per manifest. After that, its file checksums are sufficient.
    if not (
        record == {key: manifest.get(key) for key in record}
        and (_get_marker_path(manifest).exists() or _has_listed_values(release))
    ):
        raise InputError(
            f"{release.directory}: is marked as official, but its values are not those recorded "
            f"for dataset {release.version}. Build the official release in another directory."
        )
    mark_verified(manifest)


def mark_verified(manifest: Manifest) -> None:
    """Cache the fact that files with the checksums in `manifest` have the recorded values."""
    with suppress(OSError, Sep28kError):  # Without the marker, verification is only slower.
        _get_marker_path(manifest).mkdir(parents=True, exist_ok=True)


def _get_marker_path(manifest: Manifest) -> Path:
    """Return the path in the cache that exists if `manifest` has been verified."""
    return settings.get_cache_root() / "releases" / "verified" / hash_json(manifest)


def _has_listed_values(release: Release) -> bool:
    """Return True if every part's rows have the hashes in the manifest."""
    complete_configs = release.manifest["complete_configs"]
    table = pa.concat_tables(release.read_stored_part(name, "train") for name in complete_configs)
    clip_ids = pd.Index(table["clip_id"].to_pandas())
    configs: dict[str, dict] = {name: {} for name in release.configs}
    for name, parts in release.configs.items():
        for part in parts:
            stored = release.read_stored_part(name, part)
            rows = configs[name][part] = clip_ids.get_indexer_for(stored["clip_id"].to_pandas())
            if (rows < 0).any() or not stored.equals(table.take(rows)):
                return False
    return hash_configs(table, configs) == release.manifest["configs"]
