"""Train and score a model on one split. A benchmark repeats these steps for each split."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from sep28k.audio import AudioFolder, AudioLike, find_audio, resolve_audio
from sep28k.audit import get_verdict
from sep28k.baselines.experiments.evaluation import (
    Run,
    build_training,
    evaluate_models,
    validate_folds,
)
from sep28k.baselines.features import BaseModel, FeaturesLike, FeatureSource, PrecomputedFeatures
from sep28k.baselines.model import Detector, Savable
from sep28k.baselines.registry import ModelLike, get_model, list_models
from sep28k.baselines.saved import BaseDetector
from sep28k.errors import InputError, format_truncated_list
from sep28k.evaluation import open_protocol, summarize_results
from sep28k.io import Output, PathLike, validate_output_path
from sep28k.splits import Split, SplitLike

logger = logging.getLogger(__name__)

MAX_SEED_COUNT = 100


def run_baseline(
    config: SplitLike,
    audio: AudioLike | None = None,
    model: ModelLike = "svm",
    *,
    features: FeaturesLike = None,
    layer: int | None = None,
    test_audio: AudioLike | None = None,
    seed: int = 0,
    seeds: int = 1,
    name: str | None = None,
    save: PathLike | Output | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Train and score a model on those clips of a split that have usable audio or features.

    Args:
        config: A config's name, a split of your own, or a `Split`.
        audio: One or more directories of audio. A file of features replaces it.
        model: A model's name, a scikit-learn classifier, or a `Model`.
        features: An encoder, its name, or a file of features. By default, the model's encoder.
        layer: The one layer to use, counted from 1. By default, the model searches for the best.
        test_audio: The audio of the split `test`, if it is not in `audio`.
        seed: The seed for training, and for the folds of `sep28k_cv5` and `sep28k_cv10`.
        seeds: The number of consecutive seeds. The result is the first's, with the mean over all.
        name: A name for this system in tables.
        save: A file for the trained model. With several folds, it is trained on all clips.
        overwrite: Whether `save` may replace an existing file.
        **options: `task`, `min_votes`, `release`, `filters`, `column`, `test`, `test_release`,
            `part` and `loso`, as in `open_protocol`.

    Returns:
        The run, with the scores in `result`, the first seed's `predictions`, all seeds' in
        `predictions_by_seed`, and the `detector`, which is None if each fold had its own.

    Raises:
        InputError: If the model cannot serve the request, `save` may not be written, or a fold has
            no usable training or test clips. These are checked before any clip is encoded.

    Example:
        >>> run = run_baseline("sep28k_x2", "clips", "linear", features="whisper")
        >>> run.result["macro_f1"]
    """
    model, seed_range = get_model(model, features, layer), list_seeds(seed, seeds)
    validate_request(model, loso=options.get("loso", False), save=bool(save))
    inputs = [config, features, *map(options.get, ("test", "release", "test_release"))]
    output = validate_output_path(save, overwrite=overwrite, inputs=inputs) if save else None
    split = open_protocol(config, **options)
    directories = [None if each is None else resolve_audio(each) for each in (audio, test_audio)]
    usable = find_usable_clips(split, model.source, *directories)
    vectors = model.features(usable)
    if output and len(split.folds) > 1:
        available = split.select_clips(usable["clip_id"])
        fold = available.make_fold("all", train=np.arange(len(usable)), test=np.arange(0))
        _save_detector(model.fit(build_training(available, fold, vectors, seed)), output)
    (run,) = run_seeds(split, [model], usable["clip_id"], vectors, seed_range)
    if output and run.detector:
        _save_detector(run.detector, output)
    if name:
        run.result["name"] = name
    return run


def _save_detector(detector: Detector, output: Output) -> None:
    """Write our own detector or a user's to `output`, atomically."""
    name = type(detector).__name__
    if isinstance(detector, BaseDetector):
        detector.save(output)
    elif isinstance(detector, Savable) and output.path:
        with output.stage_file() as staged, TemporaryDirectory(dir=staged.parent) as directory:
            # It gets the requested file name, since some libraries choose a format by the suffix.
            detector.save(path := Path(directory, output.path.name))
            if list(path.parent.iterdir()) != [path] or not path.is_file():
                raise InputError(f"{name}.save(path) must write exactly one file, at path.")
            path.replace(staged)
    else:
        raise InputError(f"The detector cannot be saved: {name} has no method save(path).")


def list_seeds(first: int, count: int) -> range:
    """Return `count` consecutive seeds, and raise if either argument is out of range."""
    if first < 0 or not 1 <= count <= MAX_SEED_COUNT:
        raise InputError(
            f"The seed must be 0 or more and the number of seeds 1 to {MAX_SEED_COUNT}, not "
            f"{first} and {count}."
        )
    return range(first, first + count)


def validate_request(model: BaseModel, *, loso: bool, save: bool = False) -> None:
    """Raise if the model's `Abilities` exclude the request."""
    if loso and not model.can.leave_out:
        raise InputError(
            f"{model.name} cannot be refitted for each speaker. These can: "
            f"{list_models('leave_out')}."
        )
    if save and not model.can.save:
        raise InputError(f"{model.name} cannot be saved. These can: {list_models('save')}.")


def find_usable_clips(
    split: Split, source: FeatureSource, audio: AudioFolder | None, test_audio: AudioFolder | None
) -> pd.DataFrame:
    """Return the argument of `Model.features`, in the split's order. Nothing is encoded yet."""
    if test_audio is not None and "test" not in split.metadata:
        raise InputError("--test-audio (test_audio=) is for the split given with --test (test=).")
    if isinstance(source, PrecomputedFeatures):
        usable = source.find_clips(split.clips)
        if len(usable) < len(split.clips):
            counts = f"{len(usable):,} of {len(split.clips):,} clips of {split.name}"
            logger.warning("%s have features in %s.", counts, source.path)
    elif audio is None:
        raise InputError("Give a directory of audio (--audio), or a file of features (--features).")
    elif "test" in split.metadata:
        usable = _find_cross_corpus_audio(split, audio, test_audio or audio)
    else:
        usable = find_audio(audio, split.clips).require_usable()
    validate_folds(split.select_clips(usable["clip_id"]))
    return usable


def _find_cross_corpus_audio(
    split: Split, audio: AudioFolder, test_audio: AudioFolder
) -> pd.DataFrame:
    """Find the test clips in `test_audio` and the others in `audio`, and refuse shared audio."""
    is_test = np.isin(np.arange(len(split.clips)), split.scored_indices)
    training = find_audio(audio, split.clips[~is_test]).require_usable()
    test = find_audio(test_audio, split.clips[is_test]).require_usable()
    # Another corpus may have our clips under other names.
    if duplicates := test["clip_id"][test["digest"].isin(training["digest"])].tolist():
        raise InputError(
            f"{len(duplicates):,} test clips have the same audio as clips that {split.name} trains "
            f"or tunes on: {format_truncated_list(duplicates, 3)}."
        )
    return pd.concat([training, test], ignore_index=True)


def run_seeds(
    split: Split,
    models: Sequence[BaseModel],
    clip_ids: pd.Series,
    features: np.ndarray,
    seeds: range,
) -> list[Run]:
    """Return each model's run with the first seed, with the mean and deviation over all `seeds`."""
    by_seed: list[list[Run]] = []
    for seed in seeds:
        drawn = split.redraw_folds(seed)
        if drawn is not split and seed == seeds[0]:
            drawn = replace(drawn, metadata={**drawn.metadata, "audit": get_verdict(drawn)})
        runs = evaluate_models(drawn.select_clips(clip_ids), models, features, seed)
        # A detector may take 100 MB, and only the first seed's is returned.
        by_seed.append([replace(run, detector=None) for run in runs] if by_seed else runs)
    for model, (first, *others) in zip(models, zip(*by_seed, strict=True), strict=True):
        first.result["encoder"] = model.source.name
        for other in others:
            first.predictions_by_seed.update(other.predictions_by_seed)
        if others:
            first.result["seeds"] = summarize_results([run.result for run in (first, *others)])
    return by_seed[0]
