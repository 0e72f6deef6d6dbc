"""Score predictions tables on a split: one system, its seeds, or several systems side by side."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd

from sep28k import __version__
from sep28k.errors import InputError, format_truncated_list
from sep28k.evaluation.aligned import AlignedPredictions, average_seeds, compute_difference
from sep28k.evaluation.breakdowns import compute_breakdown, score_groups
from sep28k.evaluation.metrics import FEW_SPEAKERS, RESAMPLE_COUNT, Resamples
from sep28k.evaluation.predictions import get_decisions
from sep28k.evaluation.results import (
    COMPARISON_FORMAT,
    RESULT_FORMAT,
    RESULT_VERSION,
    Comparison,
    Result,
    Scores,
)
from sep28k.splits import Split


def score_split(split: Split, *seeds: pd.DataFrame, by: Sequence[str] = ()) -> Result:
    """Score one system overall, by show, by fold and by each of `by`. Later seeds give `seeds`."""
    (aligned,) = _align_systems(split, [seeds])
    first, complete = aligned[0], split.unrestricted or split
    overall, details = _score_system(aligned, seeds[0], by)
    folds = {
        fold.name: first.compute_scores(rows, len(complete_fold.test))
        if len(split.folds) > 1
        else overall.copy()
        for fold, complete_fold in zip(split.folds, complete.folds, strict=True)
        if len(rows := np.intersect1d(fold.test, first.rows))
    }
    notes = _list_notes(first, overall)
    if untested := [fold.name for fold in split.folds if fold.name not in folds]:
        notes.append(f"No clip was scored in {format_truncated_list(untested)}.")
    if len(seeds) > 1:
        notes.append(f"All figures but the means over {len(seeds)} seeds are of the first seed.")
    result = {**_build_header(RESULT_FORMAT, first), **overall, **details, "notes": notes}
    result |= {"shows": score_groups(first, overall, "show", seeds[0])[0], "folds": folds}
    if len(folds) > 1:
        result["fold_mean"] = summarize_results(list(folds.values()))
    return cast(Result, result)


def compare_systems(
    split: Split,
    systems: Mapping[str, Sequence[pd.DataFrame]],
    by: Sequence[str] = (),
    references: Collection[str] = (),
) -> Comparison:
    """Compare systems, each a table per seed, on the clips that all have; not two `references`."""
    aligned = dict(zip(systems, _align_systems(split, systems.values()), strict=True))
    first = next(iter(aligned.values()))[0]
    if not set.intersection(*({*seeds[0].decisions} for seeds in aligned.values())):
        raise InputError("The systems have no label in common.")
    # Any system's table may hold the columns to score by.
    tables = [seeds[0].set_index("clip_id").filter(by) for seeds in systems.values()]
    columns = reduce(pd.DataFrame.combine_first, tables).reset_index()
    scored = {name: _score_system(seeds, columns, by) for name, seeds in aligned.items()}
    jackknife = Resamples.make_jackknife(split.speaker_codes[first.rows])
    metrics = {
        name: average_seeds([seed.compute_metrics(first.rows, jackknife) for seed in seeds])
        for name, seeds in aligned.items()
    }
    differences = {
        (a, b): {"first": a, "second": b}
        | compute_difference(metrics[a], metrics[b], split, [first.rows])
        for a, b in combinations(systems, 2)
        if a not in references or b not in references
    }
    names = list(systems)
    overall = scored[names[0]][0]
    notes = [note for name in names for note in _list_notes(aligned[name][0], scored[name][0])]
    comparison = {
        **_build_header(COMPARISON_FORMAT, first),
        **{key: overall[key] for key in ("clips", "speakers", "effective_speakers", "coverage")},
        "systems": [{"model": name, **scored[name][0], **scored[name][1]} for name in names],
        "differences": list(differences.values()),
        "difference": differences[names[0], names[-1]],
        "notes": list(dict.fromkeys(notes)),
    }
    return cast(Comparison, comparison)


def summarize_results(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the mean and standard deviation over seeds, folds or shows, where defined."""

    def compute_spread(values: Iterable[Any]) -> dict[str, Any]:
        defined = [value for value in values if value is not None]
        return {
            "mean": float(np.mean(defined)) if defined else None,
            "std": float(np.std(defined, ddof=1)) if len(defined) > 1 else None,
            "count": len(defined),
        }

    names = [name for name in ("macro_f1", "accuracy", "uar") if name in parts[0]]
    means: dict[str, Any] = {name: compute_spread(p.get(name) for p in parts) for name in names}
    means["labels"] = {
        label: compute_spread(part["labels"][label]["f1"] for part in parts)
        for label in parts[0]["labels"]
    }
    return {"count": len(parts), **means}


def hash_clip_ids(clip_ids: pd.Series) -> str:
    """Return the SHA-256 of the sorted ids, each followed by a line feed."""
    return hashlib.sha256("\n".join([*sorted(clip_ids.tolist()), ""]).encode()).hexdigest()


def _align_systems(
    split: Split, systems: Iterable[Sequence[pd.DataFrame]]
) -> list[list[AlignedPredictions]]:
    """Align each seed of each system, on the test clips that all of them have."""
    aligned = [[AlignedPredictions.from_table(split, t) for t in seeds] for seeds in systems]
    rows = reduce(np.intersect1d, (seed.rows for seeds in aligned for seed in seeds))
    if not len(rows):
        raise InputError("The tables of predictions have no test clip in common.")
    if any(
        seed.decisions.keys() != seeds[0].decisions.keys() for seeds in aligned for seed in seeds
    ):
        raise InputError("The seeds of one system need predictions for the same labels.")
    return [[replace(seed, rows=rows) for seed in seeds] for seeds in aligned]


def _score_system(
    seeds: Sequence[AlignedPredictions], predictions: pd.DataFrame, by: Sequence[str]
) -> tuple[Scores, dict[str, Any]]:
    """Return the first seed's overall scores, and the system's other fields in a result."""
    first, split = seeds[0], seeds[0].split
    total = len((split.unrestricted or split).scored_indices)
    overall = [seed.compute_scores(seed.rows, total) for seed in seeds]
    # A caller that chose thresholds replaces this description.
    how = "the highest score" if split.task.exclusive else "fixed at 0.5"
    how = "the system's own decisions" if get_decisions(predictions, split.classes) else how
    details: dict[str, Any] = {"thresholds": {"how": how, "values": None}}
    if (split.test_task or split.task).labels.raters > 1:
        details["unanimous"] = first.score_unanimous_clips()
    if by:
        details["by"] = {c: compute_breakdown(first, overall[0], c, predictions) for c in by}
    if len(seeds) > 1:
        details["seeds"] = summarize_results(overall)
        for column in by:
            pairs = zip(seeds, overall, strict=True)
            groups = [score_groups(seed, scores, column, predictions)[0] for seed, scores in pairs]
            for name, scores in details["by"][column]["groups"].items():
                scores["seeds"] = summarize_results([seed[name] for seed in groups])
    return overall[0], details


def _build_header(result_format: str, system: AlignedPredictions) -> dict[str, Any]:
    """Describe what was scored."""
    split = system.split
    return {
        "format": result_format,
        "version": RESULT_VERSION,
        "package": __version__,
        "config": split.name,
        "protocol": split.kind,
        "task": split.task.name,
        "min_votes": (split.test_task or split.task).min_votes,
        **split.metadata,
        "clips_sha256": hash_clip_ids(split.clips["clip_id"][system.rows]),
        "resamples": RESAMPLE_COUNT,
    }


def _list_notes(system: AlignedPredictions, scores: Scores) -> list[str]:
    """Return the sentences that a reader needs in order to interpret the scores."""
    split, notes = system.split, list(system.split.notes)
    if scores["coverage"]["share"] < 1:
        notes.append(
            f"{scores['clips']:,} of {scores['coverage']['total']:,} test clips were scored, so "
            "these scores compare only with others on the same clips."
        )
    unknown_count = int(split.speaker_names.iloc[system.rows].isna().sum())
    if split.clips["speaker"].iloc[system.rows].isna().sum() > unknown_count:
        notes.append(
            "Where clips have only a speaker group, such as an interview, it counts as one "
            "speaker. A second voice in it, such as the interviewer's, may be in other groups too."
        )
    if scores["effective_speakers"] is None:
        notes.append(
            "The speakers are unknown, so there are no p-values, and the intervals, which resample "
            "episodes or clips, may be too narrow. `build --speaker-column` names the speakers."
        )
    elif unknown_count:
        notes.append(
            f"The speakers of {unknown_count:,} clips are unknown; episodes are resampled."
        )
    if (count := scores["effective_speakers"]) and count < FEW_SPEAKERS:
        notes.append(f"The effective speaker count is {count:.1f}, too few for reliable intervals.")
    if undefined := [label for label, s in scores["labels"].items() if not s["positives"]]:
        notes.append(f"No positive clip, so undefined and not in macro F1: {', '.join(undefined)}.")
    if not any(label["error"] for label in scores["labels"].values()):
        notes.append("Every prediction is right. Are these columns the true labels?")
    if absent := [label for label in split.classes if label not in scores["labels"]]:
        notes.append(f"Macro F1 is undefined without predictions for {', '.join(absent)}.")
    return notes
