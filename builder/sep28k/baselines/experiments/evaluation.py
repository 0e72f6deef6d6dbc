"""The one loop that trains and tests any model on the folds of any split."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from sep28k.baselines.model import Detector, Model, Refittable, Training
from sep28k.baselines.saved import BaseDetector
from sep28k.errors import InputError
from sep28k.evaluation import Result, apply_thresholds, build_predictions_table, score_split
from sep28k.splits import Split

logger = logging.getLogger(__name__)

INNER_FOLD_COUNT = 3


@dataclass(frozen=True)
class Run:
    """A model's outcome on a split, as `run_baseline` returns it."""

    result: Result
    predictions: pd.DataFrame
    detector: Detector | None
    predictions_by_seed: dict[int, pd.DataFrame] = field(repr=False)


def validate_folds(split: Split) -> list[Split]:
    """Return the folds that have test clips, and raise unless each can be trained and tuned."""
    folds = [fold for fold in split.folds if len(fold.test)]
    if not folds:
        name = split.metadata.get("test", {}).get("config", split.name)
        raise InputError(f"No test clip of {name} is usable and passes the filters.")
    for fold in folds:
        name = split.name + (f", {fold.name}" if len(split.folds) > 1 else "")
        if not len(fold.train):
            raise InputError(f"{name}: no training clip is usable and passes the filters.")
        if not len(fold.validation) and not _make_inner_folds(split, fold):
            raise InputError(
                f"{name}: the training clips are of one speaker and there are no validation "
                "clips, so hyperparameters cannot be chosen on other speakers."
            )
    return folds


def _make_inner_folds(split: Split, fold: Split) -> list[Split]:
    """Return speaker-grouped folds of the training clips of `fold`."""
    inner_folds = split.make_grouped_folds(INNER_FOLD_COUNT, fold.train)
    return [inner for inner in inner_folds if len(inner.train)]


def build_training(split: Split, fold: Split, features: np.ndarray, seed: int) -> Training:
    """Return all that a model may see of `fold`. `features` has a row for each clip of `split`."""
    in_train, in_validation = (split.truth[rows].any(0) for rows in (fold.train, fold.validation))
    # Nothing can be chosen for a class that has no positive validation clip.
    needs_inner_folds = not len(fold.validation) or (in_train & ~in_validation).any()
    train = np.arange(len(fold.train))
    holdouts = [
        (train[np.isin(fold.train, inner.train)], train[np.isin(fold.train, inner.test)])
        for inner in (_make_inner_folds(split, fold) if needs_inner_folds else [])
    ]
    rows = fold.train if holdouts else np.concatenate([fold.train, fold.validation])
    labels, clip_ids = split.task.labels, split.clips["clip_id"]
    auxiliary = [f"{name}_votes" for name in labels.names if name not in labels.types]
    auxiliary_votes = split.clips.reindex(columns=auxiliary, fill_value=0).to_numpy(np.float64)
    return Training(
        features=features[rows],
        votes=split.votes[rows],
        speakers=split.group_codes[rows],
        train=train,
        holdouts=holdouts or [(train, np.arange(len(train), len(rows)))],
        seed=seed,
        task=split.task,
        auxiliary_shares=auxiliary_votes[rows] / labels.raters,
        trained_on={
            "split": split.name,
            "release": split.release and split.release.version,
            "licence": split.release and split.release.license,
            "clips": clip_ids.iloc[fold.train].tolist(),
            "validation": clip_ids.iloc[fold.validation].tolist(),
        },
    )


def evaluate(split: Split, model: Model, features: np.ndarray, seed: int = 0) -> Run:
    """Train and test `model` on each fold. `features` has a row for each clip of `split`."""
    return evaluate_models(split, [model], features, seed)[0]


def evaluate_models(
    split: Split, models: Sequence[Model], features: np.ndarray, seed: int
) -> list[Run]:
    """Evaluate several models on the same features, so that they share their work on each fold."""
    folds = validate_folds(split)
    description = f"{split.name}: {', '.join(model.name for model in models)}"
    # A batch job's log shows progress too, if the caller has enabled logging.
    disable = len(folds) == 1 or (False if logger.isEnabledFor(logging.INFO) else None)
    by_fold = []
    for fold in tqdm(folds, description, unit="fold", delay=5, disable=disable):
        training = build_training(split, fold, features, seed)
        detectors, validated = [model.fit(training) for model in models], training.has_validation
        del training  # Its copy of the features may take gigabytes.
        by_fold.append(
            [
                _test_detector(split, fold, model.name, detector, features, validated)
                for model, detector in zip(models, detectors, strict=True)
            ]
        )
    runs = []
    for model, detector, outputs in zip(models, detectors, zip(*by_fold, strict=True), strict=True):
        tables, on_training, details = zip(*outputs, strict=True)
        predictions = pd.concat(tables).sort_index().reset_index(drop=True)
        result = score_split(split, predictions)
        for fold, fold_details in zip(folds, details, strict=True):
            result["folds"][fold.name].update(fold_details)
        result["model"], result["model_settings"] = model.name, dict(model.settings)
        result["seed"] = seed
        result["bounds"] = _compute_bounds(result, *np.concatenate(on_training, axis=1))
        result["thresholds"] = _describe_thresholds(split, detector, details)
        only_detector = detector if len(split.folds) == 1 else None
        runs.append(Run(result, predictions, only_detector, {seed: predictions}))
    return runs


def _test_detector(
    split: Split, fold: Split, name: str, detector: Detector, features: np.ndarray, validated: bool
) -> tuple[pd.DataFrame, np.ndarray, dict[str, Any]]:
    """Return the test predictions, the training clips' decisions and truth, and fold details."""
    task = split.task
    if split.kind == "loso":
        rows, probabilities = _predict_left_out(split, fold, name, detector, features)
    else:
        rows, probabilities = fold.test, detector.predict(features[fold.test])
    probabilities, expected = np.asarray(probabilities, np.float64), (len(rows), len(task.classes))
    if (probabilities.shape, np.shape(detector.thresholds)) != (expected, expected[1:]):
        raise InputError(
            f"The {name} model must give a probability and a threshold for each of "
            f"{', '.join(task.classes)}, in that order."
        )
    decisions = apply_thresholds(task, probabilities, detector.thresholds)
    clip_ids = split.clips["clip_id"].iloc[rows]
    predictions = build_predictions_table(clip_ids, task, probabilities, decisions).set_axis(rows)

    details = {
        "training_clips": len(fold.train),
        "validation_clips": len(fold.validation) if validated else 0,
        "settings": dict(detector.settings),
    }
    on_training = None
    if isinstance(detector, BaseDetector):
        on_training = detector.training_probabilities
        details["parameters"] = detector.count_parameters()
    if on_training is None:
        on_training = detector.predict(features[fold.train])
    training_decisions = apply_thresholds(task, on_training, detector.thresholds)
    return predictions, np.stack([training_decisions, split.truth[fold.train]]), details


def _predict_left_out(
    split: Split, fold: Split, name: str, detector: Detector, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the test rows, and their probabilities from a refit without each one's speaker."""
    # The hyperparameters were chosen without the whole fold, so only the weights are refitted.
    if not isinstance(detector, Refittable):
        raise InputError(f"The {name} model cannot be refitted for each speaker.")
    speakers = split.group_codes[fold.test]
    tests = [fold.test[speakers == speaker] for speaker in np.unique(speakers)]
    parts = [(np.flatnonzero(split.find_related_clips(test)), test) for test in tests]
    probabilities = list(detector.leave_out(features, split.votes, parts))
    return np.concatenate(tests), np.concatenate(probabilities)


def _describe_thresholds(
    split: Split, detector: Detector, details: Sequence[dict[str, Any]]
) -> Any:
    """Return how the thresholds were chosen, and their values if there is only one fold."""
    methods = {
        "tuned on the validation clips"
        if fold["validation_clips"]
        else "tuned on inner folds of the training clips"
        for fold in details
    }
    if not isinstance(detector, BaseDetector):
        methods = {"set by the model, without the test clips"}
    values = dict(zip(split.classes, map(float, detector.thresholds), strict=True))
    return {"how": ", or ".join(sorted(methods)), "values": None if split.folds[1:] else values}


def _compute_bounds(result: Result, decisions: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Return each class's training error (a lower bound) and held-out error (an upper bound)."""
    errors, true_positives = (decisions != truth).mean(0), (decisions & truth).sum(0)
    f1 = 2 * true_positives / np.maximum(decisions.sum(0) + truth.sum(0), 1)
    return {
        label: {
            "training_error": float(errors[index]),
            "held_out_error": held_out["error"],
            "training_f1": float(f1[index]) if truth[:, index].any() else None,
            "held_out_f1": held_out["f1"],
        }
        for index, (label, held_out) in enumerate(result["labels"].items())
    }
