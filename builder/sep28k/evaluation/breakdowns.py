"""Scores by the values of a column, and the gaps between its groups."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from sep28k.errors import InputError
from sep28k.evaluation.aligned import AlignedPredictions, compute_difference
from sep28k.evaluation.metrics import Resamples
from sep28k.evaluation.results import Scores
from sep28k.splits import Split

MAX_GROUPS = 5_000
#: With more groups than this, no gaps are computed.
MAX_COMPARED_GROUPS = 10


def get_group_names(split: Split, column: str, predictions: pd.DataFrame) -> pd.Series:
    """Return each clip's group as nullable text, from the release or else from `predictions`."""
    clips = split.clips
    name = column if column in clips else column.lower()
    if name == "episode":
        return clips["show"] + "_" + clips["episode"]
    if name == "speaker":
        return split.speaker_names
    if name == "speaker_in_train":
        speakers, in_train = split.speaker_names, np.zeros(len(clips), bool)
        for fold in split.folds:
            in_train[fold.test] = speakers.iloc[fold.test].isin(speakers.iloc[fold.train].unique())
        return pd.Series(in_train, dtype="string").where(speakers.notna())
    if name in clips:
        return clips[name].astype("string")
    if column in predictions:
        return clips["clip_id"].map(predictions.set_index("clip_id")[column]).astype("string")
    if name == "role":
        return clips["is_host"].map({True: "host", False: "guest"}).astype("string")
    raise InputError(
        f"There is no column {column!r} to score by, in the predictions or in the release. The "
        f"release has role, speaker_in_train, {', '.join(clips)}."
    )


def score_groups(
    system: AlignedPredictions, overall: Scores, column: str, predictions: pd.DataFrame
) -> tuple[dict[str, Scores], dict[str, np.ndarray]]:
    """Return each group's scores, and its indices into `system.rows`."""
    split, complete = system.split, system.split.unrestricted or system.split
    all_names = get_group_names(complete, column, predictions)
    totals = all_names.iloc[complete.scored_indices].value_counts()
    names = all_names.set_axis(complete.clips["clip_id"]).loc[split.clips["clip_id"][system.rows]]
    members = dict(sorted(names.groupby(names).indices.items()))
    if not members:
        raise InputError(f"No scored clip of {split.name} has a value for {column}.")
    if len(members) > MAX_GROUPS:
        raise InputError(f"{column} has {len(members):,} values; the limit is {MAX_GROUPS:,}.")
    groups = {
        name: overall.copy()
        if totals[name] == len(complete.scored_indices)
        else system.compute_scores(system.rows[indices], int(totals[name]))
        for name, indices in members.items()
    }
    return groups, members


def compute_breakdown(
    system: AlignedPredictions, overall: Scores, column: str, predictions: pd.DataFrame
) -> dict[str, Any]:
    """Score each group. Gaps are paired: a speaker is left out of both groups at once."""
    groups, members = score_groups(system, overall, column, predictions)
    gaps = []
    if 1 < len(groups) <= MAX_COMPARED_GROUPS:
        jackknife = Resamples.make_jackknife(system.split.speaker_codes[system.rows])
        rows = {name: system.rows[indices] for name, indices in members.items()}
        metrics = {
            name: system.compute_metrics(rows[name], replace(jackknife, units=jackknife.units[i]))
            for name, i in members.items()
        }
        for first, second in combinations(groups, 2):
            row_sets = [rows[first], rows[second]]
            gap = compute_difference(metrics[first], metrics[second], system.split, row_sets)
            gaps.append({"first": first, "second": second, **gap})
    ungrouped = len(system.rows) - sum(map(len, members.values()))
    return {"groups": groups, "ungrouped": ungrouped, "gaps": gaps}
