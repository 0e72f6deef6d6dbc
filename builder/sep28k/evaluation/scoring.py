"""Score users' systems from their files, compare them, and list their errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sep28k.errors import InputError
from sep28k.evaluation.aligned import AlignedPredictions
from sep28k.evaluation.predictions import write_predictions
from sep28k.evaluation.protocols import open_protocol
from sep28k.evaluation.references import load_references
from sep28k.evaluation.results import Comparison, Result
from sep28k.evaluation.scores import compare_systems, score_split
from sep28k.evaluation.systems import (
    MAX_FILES,
    PredictionsFile,
    decide_predictions,
    drop_seen_clips,
    pair_tuning_files,
    read_prediction_files,
    select_listed_clips,
)
from sep28k.io import Output, PathLike, TableLike, validate_output_path
from sep28k.splits import Split, SplitLike

MAX_SYSTEMS = 20

#: One table, a list of tables, or each system's table or seeds by the system's name.
type PredictionsLike = (
    TableLike | Sequence[TableLike] | Mapping[str, TableLike | Sequence[TableLike]]
)


def score_predictions(
    config: SplitLike,
    predictions: PredictionsLike,
    other: TableLike | None = None,
    *,
    against: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    errors: PathLike | Output | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Result | Comparison:
    """Score a system on the test clips of a split, or compare several systems.

    Args:
        config: A config's name, a split of your own, or a `Split`.
        predictions: A file or data frame; a list of them, which are systems unless `seeds` is
            true; or a mapping from each system's name to its table or the list of its seeds.
        other: One more system to compare.
        against: The names of shipped predictions to compare with: "svm", "nn" or "best".
        by: Columns of the release or the predictions to score by, "role" or "speaker_in_train".
        errors: A CSV file to write the table of `find_errors` to.
        overwrite: Whether `errors` may replace an existing file.
        **options: `release`, `filters`, `task`, `min_votes`, `column`, `test`, `test_release` and
            `loso` as in `open_protocol`, and these:
            `split`: the part to score, "test" or "validation".
            `clips`: a table that names the only clips to score.
            `seeds`: whether the list `predictions` holds the seeds of one system.
            `name`: the system's name, or a list with each system's.
            `prediction_columns`: further columns of predictions, each as "COLUMN[=LABEL]".
            `threshold`: the threshold for scores without decisions; 0.5, or 0 for logits.
            `tune_on`: predictions for other clips to tune thresholds on, one for each table.
            `exclude_seen`: whether to leave out the test clips that `seen_in` marks.

    Returns:
        A `Result` for one system, whose figures are those of its first seed, with the statistics
        of all under `seeds`. For several systems, a `Comparison` on the clips that all have.

    Raises:
        InputError: If a table has no predictions or invalid values, if the system was trained or
            tuned on test clips, or if a reference is missing or had other training clips.

    Example:
        >>> result = score_predictions("sep28k_e", "mine.csv", against=["svm", "best"])
        >>> result["difference"]["macro_f1_interval"]
    """
    by, references = _make_list(by), list(dict.fromkeys(map(str.lower, _make_list(against))))
    if other is not None:
        predictions = [*_make_list(predictions), other]
    split, files = _load_systems(config, predictions, by, **options)
    if errors is not None:
        inputs = [*split.files, *_make_list(options.get("tune_on")), options.get("clips")]
        inputs += [file.path for seeds in files.values() for file in seeds]
        errors = validate_output_path(errors, overwrite=overwrite, inputs=inputs)
    systems = {name: [file.table for file in seeds] for name, seeds in files.items()}
    notes = [
        f"{f.path.name}: {note}" for seeds in files.values() for f in seeds for note in f.notes
    ]
    details = {name: seeds[0].details for name, seeds in files.items()}

    shipped, unfiltered = {}, split
    if references and (split.metadata["filters"] or "left_out" in split.metadata):
        kept = {k: options[k] for k in ("column", "test", "test_release", "loso") if k in options}
        part = options.get("split", "test")
        unfiltered = open_protocol(config, release=split.release, part=part, **kept)
        # A filter must not hide a leak from the clips that the references were trained on.
        split = replace(split, metadata={**split.metadata, "audit": unfiltered.metadata["audit"]})
    loaded = load_references(references, split, unfiltered) if references else ()
    for reference, (experiment, tables) in zip(references, loaded, strict=True):
        name = f"{reference} (shipped)" if reference in systems else reference
        shipped[name] = tables
        details[name] = {"thresholds": {"how": "tuned without the test clips", "values": None}}
        notes.append(f"The shipped predictions are those of {experiment}, for the task types.")
        if len(tables[0]) < len(split.scored_indices):
            notes.append("They lack the clips whose audio we do not have; see --online-only.")

    result: Result | Comparison
    if len(systems := shipped | systems) == 1:
        ((name, tables),) = systems.items()
        result = score_split(split, *tables, by=by)
        result["model"] = name
        scored: list[Any] = [result]
    else:
        result = compare_systems(split, systems, by, shipped)
        scored = result["systems"]
    for scores in scored:
        scores.update(details[scores["model"]])
    result["notes"] += dict.fromkeys(notes)
    if errors is not None:
        write_predictions(errors, _list_errors(split, files))
    return result


def find_errors(config: SplitLike, predictions: PredictionsLike, **options: Any) -> pd.DataFrame:
    """List a system's wrong decisions on the test clips of a split, the most confident first.

    Args:
        config: A config's name, a split of your own, or a `Split`.
        predictions: As in `score_predictions`. Of several seeds, the first is used.
        **options: As in `score_predictions`.

    Returns:
        A row for each error, with `clip_id`, `label`, `kind` ("false_positive" or
        "false_negative"), `score`, `threshold`, `confidence`, `votes`, `speaker`, `show`, `episode`
        and `system`. `confidence` is the probability that the system gave to its wrong answer; for
        scores that are not probabilities or logits, it is a percentile rank.

    Raises:
        InputError: As `score_predictions` does.
    """
    return _list_errors(*_load_systems(config, predictions, [], **options))


def _list_errors(split: Split, systems: Mapping[str, Sequence[PredictionsFile]]) -> pd.DataFrame:
    """Return the table of `find_errors` for the first seed of each system."""
    tables = []
    for name, (file, *_) in systems.items():
        system = AlignedPredictions.from_table(split, file.table)
        thresholds = file.details["thresholds"]["values"] or {}
        for label in system.decisions:
            errors = _list_label_errors(system, label, thresholds.get(label, np.nan))
            tables.append(errors.assign(system=name))
    errors = pd.concat(tables).sort_values(["confidence", "clip_id"], ascending=[False, True])
    return errors.reset_index(drop=True)


def _list_label_errors(system: AlignedPredictions, label: str, threshold: float) -> pd.DataFrame:
    """Return the rows of `find_errors` for one label."""
    rows, split = system.rows, system.split
    predicted, clips = system.decisions[label][rows], split.clips.iloc[rows]
    scores = pd.Series(
        system.scores[label][rows] if label in system.scores else np.nan, clips.index
    )
    is_probability = label in system.probabilities
    probabilities = system.probabilities[label][rows] if is_probability else scores.rank(pct=True)
    errors = clips[["clip_id"]].assign(
        label=label,
        kind=np.where(predicted, "false_positive", "false_negative"),
        score=scores,
        threshold=threshold,
        confidence=np.where(predicted, probabilities, 1 - probabilities),
        votes=pd.Series(clips.get(f"{label}_votes"), clips.index, "Int8"),
        speaker=split.speaker_names,
        **clips[["show", "episode"]],
    )
    return errors[predicted != system.get_truth(label, rows)]


def _load_systems(
    config: SplitLike,
    predictions: PredictionsLike,
    by: Sequence[str],
    *,
    split: str = "test",
    clips: TableLike | None = None,
    seeds: bool = False,
    name: str | Sequence[str] | None = None,
    prediction_columns: str | Sequence[str] = (),
    threshold: float | None = None,
    tune_on: TableLike | Sequence[TableLike] | None = None,
    exclude_seen: bool = False,
    **protocol_options: Any,
) -> tuple[Split, dict[str, list[PredictionsFile]]]:
    """Resolve the options of `score_predictions`; return the split and each system's seeds."""
    groups, tuning_sources = _group_sources(predictions, seeds, name), _make_list(tune_on)
    if threshold is not None and (tuning_sources or not np.isfinite(threshold)):
        raise InputError("Give a finite threshold, or predictions to tune on, but not both.")
    protocol = open_protocol(config, part=split, **protocol_options)
    all_clips = protocol.release.clips()
    if protocol.test_task:
        all_clips = pd.concat([protocol.clips, all_clips]).drop_duplicates("clip_id")
    if clips is not None:
        protocol = select_listed_clips(protocol, all_clips, clips)

    sources = [source for group in groups.values() for source in group]
    columns = _make_list(prediction_columns)
    files = read_prediction_files(protocol, all_clips, [*sources, *tuning_sources], columns, by)
    files, tuning = files[: len(sources)], files[len(sources) :]
    pairs = zip(files, pair_tuning_files(protocol, files, tuning, len(groups) == 1), strict=True)
    decided = (
        decide_predictions(
            protocol, all_clips, drop_seen_clips(protocol, f, exclude_seen), t, threshold
        )
        for f, t in pairs
    )
    return protocol, {key: [next(decided) for _ in group] for key, group in groups.items()}


def _group_sources(
    predictions: PredictionsLike, seeds: bool, name: str | Sequence[str] | None
) -> dict[str, list[TableLike]]:
    """Return each system's tables by a unique name."""
    if isinstance(predictions, Mapping):
        names, groups = list(predictions), [_make_list(tables) for tables in predictions.values()]
    else:
        sources = _make_list(predictions)
        groups = [sources] if seeds and sources else [[source] for source in sources]
        paths = [Path("data frame" if isinstance(g[0], pd.DataFrame) else g[0]) for g in groups]
        names = [path.name for path in paths]
        if len(set(names)) < len(names):
            names = [str(Path(path.parent.name, path.name)) for path in paths]
    if len(names := _make_list(name) or names) != len(groups):
        raise InputError("Give one name for each system. Files are systems, unless --seeds.")
    if not 1 <= len(groups) <= MAX_SYSTEMS or not all(groups) or sum(map(len, groups)) > MAX_FILES:
        raise InputError(
            f"Give 1 to {MAX_SYSTEMS} systems, with at most {MAX_FILES} tables of predictions in "
            "all. Files are systems, unless --seeds."
        )
    for group in groups:
        files = [Path(source).resolve() for source in group if not isinstance(source, pd.DataFrame)]
        if len(set(files)) < len(files):
            raise InputError(f"{files[0]}: a system's seeds must be different files.")
    names = [f"{n} ({i})" if names.count(n) > 1 else str(n) for i, n in enumerate(names, 1)]
    return dict(zip(names, groups, strict=True))


def _make_list(value: Any) -> list[Any]:
    """Return a list or tuple as a list, None as an empty list, and anything else as one item."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
