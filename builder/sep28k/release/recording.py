"""Record a new dataset version. `make metadata` runs this module."""

import json

import numpy as np
import pandas as pd

from sep28k.corpus import Corpus
from sep28k.errors import Sep28kError
from sep28k.io import atomic
from sep28k.partitions import (
    derive_x2_config,
    exclusive_partitions,
    get_part_indices,
    make_sep12k_config,
)
from sep28k.release import shipped, versions
from sep28k.release.columns import add_derived_columns
from sep28k.release.contents import assemble_contents
from sep28k.sources import official_corpus


def compute_frozen_configs(clips: pd.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Compute each config of `partitions.parquet` from the labels of the version that added it."""
    previous = shipped.load_previous_speakers().get_labels(clips)
    configs = {
        name if name == "sep28k_x" else f"{name}_rebuilt": config
        for name, config in exclusive_partitions(clips, previous).items()
    }
    current = shipped.load_shipped_speakers().get_labels(clips)
    return configs | {
        "sep12k": make_sep12k_config(clips, previous["gender"]),
        "sep28k_x2": derive_x2_config(configs["sep28k_x"], current, clips["in_online_subset"]),
    }


def record_dataset_version(corpus: Corpus) -> None:
    """Add `DATASET_VERSION` and its new configs to `metadata/`, or verify its existing record."""
    clips = add_derived_columns(corpus).query("not supplement")
    records, version = versions.read_version_records(), versions.DATASET_VERSION
    recorded_names = {name for record in records.values() for name in record["configs"]}
    stored = shipped.load_frozen_configs(clips)
    configs = {
        name: stored[name] if name in recorded_names else config
        for name, config in compute_frozen_configs(clips).items()
    }
    entries = assemble_contents(corpus, frozen_configs=configs).entries
    record = {"content_sha256": versions.hash_json(entries), "configs": entries}
    if records.setdefault(version, record) != record:
        raise Sep28kError(
            f"Dataset {version} is recorded with other values, and a record is never rewritten. "
            "Increase DATASET_VERSION, or restore metadata/voices.parquet."
        )
    columns = {
        name: pd.Categorical.from_codes(get_part_indices(config, len(clips)), list(config))
        for name, config in configs.items()
    }
    table = clips[["clip_id"]].assign(**columns)
    atomic.write_bytes(shipped.PARTITIONS_PATH, table.to_parquet(index=False, compression="zstd"))
    atomic.write_text(shipped.RECORD_PATH, json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    record_dataset_version(official_corpus())
