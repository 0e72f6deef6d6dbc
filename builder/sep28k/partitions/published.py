"""The protocols of Bayerl et al. (2022), which do not use our speaker labels."""

import numpy as np
import pandas as pd

from sep28k.corpus import SEP28K_LABELS, Labels
from sep28k.partitions.balance import assign_groups, build_attributes
from sep28k.partitions.grouping import (
    PART_NAMES,
    compute_type_flags,
    find_connected_components,
    group_rows_by_part,
    hash_names,
    make_fold_names,
    make_lopo_names,
)

SEP12K_FOLD_COUNT = 5

#: From code attributed to Bayerl et al. The other 20 interviews are in train.
_HELD_OUT_INTERVIEWS = {
    **dict.fromkeys(("010", "031", "081", "097", "109", "118", "219"), "validation"),
    **dict.fromkeys(("046", "093", "099", "132", "147", "178"), "test"),
}


def make_published_configs(clips: pd.DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Return E, T and D exactly as published, and the leave-one-podcast-out configs."""
    configs = {
        name: {part: np.flatnonzero(clips[f"published_{name}"].isin([part])) for part in PART_NAMES}
        for name in ("sep28k_e", "sep28k_t", "sep28k_d")
    }
    for show, name in make_lopo_names(clips["show"].unique()).items():
        is_test = (clips["show"] == show).to_numpy(bool)
        configs[name] = {"train": np.flatnonzero(~is_test), "test": np.flatnonzero(is_test)}
    return configs


def make_fluencybank_config(clips: pd.DataFrame) -> dict[str, np.ndarray]:
    """Split the supplement's clips by interview."""
    part_names = clips["episode"].map(_HELD_OUT_INTERVIEWS).fillna("train")
    return group_rows_by_part(part_names.where(clips["supplement"]))


def make_sep12k_config(clips: pd.DataFrame, gender: pd.Series) -> dict[str, np.ndarray]:
    """Assign the SEP-12k clips to balanced folds that share no published speaker or episode."""
    rows = np.flatnonzero(clips["published_sep12k"].notna())
    subset = clips.iloc[rows]
    episodes = subset["show"] + "/" + subset["episode"]
    groups = find_connected_components(subset["clip_id"], subset["published_speaker"], episodes)
    attributes = build_attributes(subset, gender.iloc[rows])
    folds = assign_groups(attributes, groups, [1] * SEP12K_FOLD_COUNT)
    return {name: rows[folds == i] for i, name in enumerate(make_fold_names(SEP12K_FOLD_COUNT))}


def assign_agnostic_folds(
    clips: pd.DataFrame, fold_count: int, seed: int = 0, labels: Labels = SEP28K_LABELS
) -> np.ndarray:
    """Return each clip's fold index, stratified by type and ignoring speakers and overlaps."""
    hashes = hash_names(clips["clip_id"].tolist(), seed)
    order = np.lexsort((hashes, *compute_type_flags(clips, labels).T))
    return np.argsort(order) % fold_count


def make_agnostic_configs(clips: pd.DataFrame, labels: Labels) -> dict[str, dict[str, np.ndarray]]:
    """Return the speaker-agnostic configs `sep28k_cv5` and `sep28k_cv10`."""
    configs = {}
    for fold_count in (5, 10):
        folds = assign_agnostic_folds(clips, fold_count, labels=labels)
        configs[f"sep28k_cv{fold_count}"] = {
            name: np.flatnonzero(folds == i) for i, name in enumerate(make_fold_names(fold_count))
        }
    return configs
