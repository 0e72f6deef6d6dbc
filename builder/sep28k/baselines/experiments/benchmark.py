"""Run several models on several splits, and keep every result and its predictions."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

import pandas as pd

from sep28k import __version__
from sep28k.audio import AudioLike, resolve_audio
from sep28k.baselines.experiments.baseline import (
    find_usable_clips,
    list_seeds,
    run_seeds,
    validate_request,
)
from sep28k.baselines.experiments.directory import TABLE_FILES, BenchmarkDirectory
from sep28k.baselines.experiments.tables import PROTOCOL_NAMES, is_by_show
from sep28k.baselines.features import BaseModel, FeaturesLike, resolve_features
from sep28k.baselines.paper.classifiers import ClassifierModel
from sep28k.baselines.registry import ModelLike, get_model
from sep28k.encoders import EncoderOptions
from sep28k.errors import InputError
from sep28k.evaluation import Result, open_protocol, read_result
from sep28k.io import PathLike, escape_csv_formulas, validate_output_directory
from sep28k.release import Release, ReleaseLike, open_release
from sep28k.splits import Split, SplitLike, resolve_config_names

logger = logging.getLogger(__name__)

type ModelsLike = Sequence[ModelLike] | Mapping[str, ModelLike] | ModelLike


@dataclass(frozen=True)
class Benchmark:
    """The return value of `run_benchmark`."""

    results: dict[str, Result]
    predictions: dict[str, dict[int, Path]]
    table: str


@dataclass(frozen=True)
class _Job:
    """One model on one split. A user's object is not `resumable`, since its code may change."""

    split: Split
    usable: pd.DataFrame
    column: str | None
    seeds: range
    model: BaseModel
    name: str | None
    resumable: bool

    @cached_property
    def inputs_hash(self) -> str:
        """A SHA-256 of everything that defines the result."""
        split, model = self.split, self.model
        system = [model.name, model.settings, model.source.key, self.name, self.seeds]
        experiment = [split.name, split.kind, split.metadata, split.task, split.test_task]
        folds = [
            [fold.name, fold.train.tolist(), fold.validation.tolist(), fold.test.tolist()]
            for fold in split.folds
        ]
        text = json.dumps([__version__, system, experiment, self.column, folds], default=repr)
        digest = hashlib.sha256(text.encode())
        for table in (split.clips, self.usable.filter(["clip_id", "digest"])):
            digest.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
        return digest.hexdigest()

    @property
    def result_file(self) -> str:
        """A readable name that ends in `inputs_hash`, so that no other result has it."""
        test = self.split.metadata.get("test", {}).get("config")
        names = [self.split.name, test and f"on_{test}", self.model.name, self.model.source.name]
        words = [re.sub(r"\W+", "_", name, flags=re.A)[:40] for name in (*names, self.name) if name]
        return "-".join([*words, self.inputs_hash[:12]]) + ".json"

    @property
    def prediction_files(self) -> dict[int, str]:
        """The relative path of each seed's predictions."""
        stem = self.result_file.removesuffix(".json")
        return {seed: f"predictions/{stem}-seed{seed}.csv" for seed in self.seeds}

    @property
    def files(self) -> list[str]:
        """The relative paths of all outputs."""
        return [*self.prediction_files.values(), self.result_file]


def run_benchmark(
    splits: Sequence[SplitLike] | SplitLike = None,
    audio: AudioLike | None = None,
    models: ModelsLike = ("svm", "nn"),
    *,
    out: PathLike,
    features: FeaturesLike = None,
    layer: int | None = None,
    release: ReleaseLike = None,
    test_audio: AudioLike | None = None,
    seed: int = 0,
    seeds: int = 1,
    cv_seeds: int | None = None,
    name: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Benchmark:
    """Call `run_baseline` for each model on each split, and write tables of the results.

    Each result and its predictions are written as soon as they are known, under a name that
    identifies all their inputs. A later run reuses them if its inputs are the same, and otherwise
    writes its own beside them. A model that is given as an object is always trained again.

    Args:
        splits: Configs or splits of your own. By default, the paper's protocols and `sep28k_x2`.
        audio: One or more directories of audio. A file of features replaces it.
        models: Models as `run_baseline` takes them, or a mapping from a name for tables to each.
        out: The output directory. Several runs can share it, also at the same time.
        features: An encoder, its name, or a file of features. By default, each model's encoder.
        layer: The one layer to use, counted from 1.
        release: The release that holds the clips. None is the official one.
        test_audio: The audio of the split `test`, if it is not in `audio`.
        seed: The first seed.
        seeds: The number of seeds. `lopo` is averaged over shows, and always has one.
        cv_seeds: The number of seeds for `sep28k_cv5` and `sep28k_cv10`; `seeds` by default.
        name: A name for the systems in tables.
        overwrite: Whether to replace files that no benchmark wrote, or that were edited since.
        **options: Further arguments of `open_protocol`, as in `run_baseline`.

    Returns:
        An object with the requested `results` by file name; for each of those names, the CSV file
        of each seed's `predictions`; and `table`, the text of `table.md`.

    Raises:
        InputError: As `run_baseline` does, for any split and model, before any of them is trained.
    """
    if not isinstance(splits, list | tuple):
        splits = [] if splits is None else [cast(SplitLike, splits)]
    inputs = [*splits, features, options.get("test")]
    output = validate_output_directory(out, overwrite=overwrite, inputs=inputs)
    validate_output_directory(output.path / "predictions")
    directory = BenchmarkDirectory(output)
    directory.validate_files(TABLE_FILES)
    groups = _group_models(models, features, layer, name)
    for model, _, _ in chain(*groups):
        validate_request(model, loso=options.get("loso", False))
    seed_range = list_seeds(seed, seeds)
    cv_seed_range = seed_range if cv_seeds is None else list_seeds(seed, cv_seeds)
    directories = [None if each is None else resolve_audio(each) for each in (audio, test_audio)]
    if not splits or release is not None:
        release = open_release(release)
        splits = splits or _list_default_splits(release)

    batches = []
    for requested in splits:
        split = open_protocol(requested, release=release, **options)
        split_seeds = seed_range if split.redraw_folds(1) is split else cv_seed_range
        if is_by_show((fold.name for fold in split.folds), split.clips["show"]):
            split_seeds = seed_range[:1]
        for group in groups:
            usable = find_usable_clips(split, group[0][0].source, *directories)
            common = (split, usable, options.get("column"), split_seeds)
            batches.append([_Job(*common, *system) for system in group])
    jobs = {job.result_file: job for job in chain(*batches)}
    if len(jobs) < sum(map(len, batches)):
        raise InputError("A split or a model is given twice. Give each model its own name.")
    directory.validate_files([file for job in jobs.values() for file in job.files])

    results: dict[str, Result] = {}
    for batch in batches:
        for file, result, status in _run_batch(batch, directory):
            results[file] = result
            logger.info("[%s/%s] %s: %s", len(results), len(jobs), file, status)
        table = directory.write_tables()
    predictions = {
        file: {seed: output.path / path for seed, path in job.prediction_files.items()}
        for file, job in jobs.items()
    }
    return Benchmark(results, predictions, table)


def _list_default_splits(release: Release) -> list[str]:
    """Return those of the default protocols that `release` has, or else their `_custom` forms."""
    for suffix in ("", "_custom"):
        names = []
        for protocol in PROTOCOL_NAMES:
            with suppress(InputError):
                resolve_config_names(release, protocol + suffix)
                names.append(protocol + suffix)
        if names:
            return names
    raise InputError(f"Name the splits to run. This release has {', '.join(release.configs)}.")


def _group_models(
    models: ModelsLike, features: FeaturesLike, layer: int | None, name: str | None
) -> list[list[tuple[BaseModel, str | None, bool]]]:
    """Return each model with its name and whether it is resumable, grouped by equal features."""
    if not isinstance(features, EncoderOptions | None):
        features = resolve_features(features)  # A file is then read only once.
    listed = models if isinstance(models, list | tuple) else [models]
    named = models.items() if isinstance(models, Mapping) else [(name, each) for each in listed]
    groups: dict[object, list[tuple[BaseModel, str | None, bool]]] = {}
    for system_name, requested in named:
        model = get_model(requested, features, layer)
        key = model.source.key if isinstance(model, ClassifierModel) else object()
        groups.setdefault(key, []).append((model, system_name, isinstance(requested, str)))
    if not groups:
        raise InputError("Name at least one model.")
    return list(groups.values())


def _run_batch(
    batch: Sequence[_Job], directory: BenchmarkDirectory
) -> Iterator[tuple[str, Result, str]]:
    """Run the unfinished jobs, which share split and features. Yield file, result and status."""
    pending = []
    for job in batch:
        if job.resumable and directory.list_unchanged(job.files) == job.files:
            result = cast(Result, read_result(directory.output.path / job.result_file))
            yield job.result_file, result, "reused from an earlier run"
        else:
            pending.append(job)
    if not pending:
        return
    first, models, start = pending[0], [job.model for job in pending], time.monotonic()
    logger.info("Training %s on %s", ", ".join(model.name for model in models), first.split.name)
    features = first.model.features(first.usable)
    runs = run_seeds(first.split, models, first.usable["clip_id"], features, first.seeds)
    for job, run in zip(pending, runs, strict=True):
        identifiers = {"name": job.name, "column": job.column, "inputs_sha256": job.inputs_hash}
        result = cast(Result, run.result | {key: v for key, v in identifiers.items() if v})
        tables = map(escape_csv_formulas, run.predictions_by_seed.values())
        files = {
            file: table.to_csv(index=False, lineterminator="\n")
            for file, table in zip(job.prediction_files.values(), tables, strict=True)
        }
        files[job.result_file] = json.dumps(result, separators=(",", ":"), allow_nan=False) + "\n"
        directory.write_files(files)
        yield job.result_file, result, f"done in {time.monotonic() - start:,.0f} s"
