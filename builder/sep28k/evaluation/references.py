"""The predictions of our baselines that ship with the package, for paired comparisons.

A file `<experiment>.<system>.parquet` is a predictions table with two more columns: `seed`, and
`training_hash`, which identifies the training clips of the fold that the row was tested in.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sep28k.errors import InputError
from sep28k.evaluation.predictions import convert_to_task
from sep28k.evaluation.scores import hash_clip_ids
from sep28k.io import PathLike, settings, validate_output_path
from sep28k.splits import Split

REFERENCE_DIRECTORY = settings.METADATA / "predictions"
#: Scores are rounded to this many steps, so that each takes one byte. Decisions are exact.
_SCORE_STEPS = 250


def write_reference_predictions(
    directory: PathLike,
    system: str,
    runs: Sequence[tuple[Split, pd.DataFrame]],
    *,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write each seed's (split, predictions). `metadata` is read back as the table's `attrs`."""
    tables = []
    for seed, (split, predictions) in enumerate(runs):
        hashes = predictions["clip_id"].map(_hash_training_clips(split))
        tables.append(predictions.assign(seed=seed, training_hash=hashes)[hashes.notna()])
    table = pd.concat(tables, ignore_index=True)
    scores = table.select_dtypes(float)
    table[scores.columns] = (scores * _SCORE_STEPS).round() / _SCORE_STEPS
    table.attrs = dict(metadata or {})
    content = table.to_parquet(
        index=False,
        compression="zstd",
        compression_level=19,
        use_dictionary=[*scores, "seed", "training_hash"],
        column_encoding={"clip_id": "DELTA_BYTE_ARRAY"},
    )
    path = Path(directory, f"{_get_experiment_key(runs[0][0])}.{system}.parquet")
    validate_output_path(path, overwrite=overwrite).write(content)
    return path


def read_reference_predictions(path: PathLike) -> pd.DataFrame:
    """Read a file from `write_reference_predictions`."""
    return pd.read_parquet(path)


def load_references(
    systems: Sequence[str], split: Split, unfiltered: Split
) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    """Yield each system's experiment, and its seeds that have the training clips of `split`."""
    paths: dict[str, dict[str, Path]] = {}
    for path in sorted(REFERENCE_DIRECTORY.glob("*.*.parquet")):
        experiment, _, system = path.stem.rpartition(".")
        paths.setdefault(system, {})[experiment] = path
    listing = "; ".join(f"{system} on {', '.join(paths[system])}" for system in paths)
    shipped = f"The shipped predictions are: {listing or 'none'}."
    # A reference that was trained on a whole config also serves for a filtered one.
    expected = {pair for each in {split, unfiltered} for pair in _hash_training_clips(each).items()}
    test_ids = set(split.clips["clip_id"][split.scored_indices].tolist())

    def read_matching_rows(path: Path) -> pd.DataFrame:
        table = read_reference_predictions(path)
        pairs = zip(table["clip_id"].tolist(), table["training_hash"].tolist(), strict=True)
        return table[[pair in expected and pair[0] in test_ids for pair in pairs]]

    for system in systems:
        if system not in paths:
            raise InputError(f"--against {system}: there is no such reference. {shipped}")
        # A user's file or another config may have the training clips of a shipped experiment.
        key = _get_experiment_key(split)
        experiments = [key] if key in paths[system] else list(paths[system])
        matches = {name: read_matching_rows(paths[system][name]) for name in experiments}
        experiment = max(matches, key=lambda name: matches[name]["clip_id"].nunique())
        if matches[experiment].empty:
            raise InputError(
                f"--against {system}: no shipped predictions for these test clips come from the "
                f"training clips of {split.name}, and others cannot be compared. {shipped} "
                f"`sep28k baseline SPLIT --model {system} --predictions FILE` makes your own."
            )
        seeds = (rows.reset_index(drop=True) for _, rows in matches[experiment].groupby("seed"))
        yield experiment, [convert_to_task(seed, split.task, system) for seed in seeds]


def _hash_training_clips(split: Split) -> dict[str, str]:
    """Map each test clip to a hash of its fold's training clips, before `select_clips`."""
    split = split.unrestricted or split
    ids, hashes = split.clips["clip_id"], dict[str, str]()
    for fold in split.folds:
        hashes |= dict.fromkeys(ids[fold.test].tolist(), hash_clip_ids(ids[fold.train])[:16])
    return hashes


def _get_experiment_key(split: Split) -> str:
    """Return the config's name, with that of the test config if there is one."""
    test = split.metadata.get("test")
    return f"{split.name}+{test['config']}" if test else split.name
