"""Fine-tune a Transformers audio classifier with the stock `Trainer`, on rows from `load`."""

import logging
import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from datasets import ClassLabel, Dataset
lazy import torch
lazy import transformers
lazy from scipy.special import expit, softmax
lazy from sklearn.metrics import average_precision_score, f1_score
lazy from torch.nn import functional

from sep28k.corpus import SAMPLE_RATE
from sep28k.encoders import require_modules
from sep28k.errors import InputError, format_truncated_list
from sep28k.io import PathLike

logger = logging.getLogger(__name__)

#: A lossy codec may lengthen a clip by this much, which a model's window may truncate.
_MAX_CODEC_PADDING_SECONDS = 0.3


def class_names(rows: Dataset) -> list[str]:
    """Return the classes of a task, in the order that `labels` uses.

    Args:
        rows: A part that was loaded with `task=`.

    Returns:
        The name of each class number or, for the task `types`, of each position.

    Raises:
        InputError: If `rows` has no `labels` column as `load` creates it.
    """
    if "labels" not in rows.features:
        raise InputError("These rows have no `labels`; load them with task=.")
    labels = rows.features["labels"]
    if isinstance(labels, ClassLabel):
        return labels.names
    if not (names := getattr(getattr(labels, "feature", None), "id", None)):
        raise InputError("`labels` is no longer as `load` made it; cast it to a ClassLabel.")
    return names.split(",")


def audio_classifier(
    name: PathLike, clips: Mapping[str, Dataset], **options: Any
) -> tuple[transformers.PreTrainedModel, Any]:
    """Load a pretrained model with a new classification head for the task of `clips`.

    A fixed input window, such as Whisper's 30 s, is shortened to the longest clip.

    Args:
        name: A Hub name or a directory.
        clips: All parts from `load`, with `task=` and `audio=`.
        **options: Passed to `AutoModelForAudioClassification.from_pretrained`.

    Returns:
        The model and its feature extractor.
    """
    require_modules("torch", "transformers", "accelerate")
    rows = _get_training_rows(clips)
    names = class_names(rows)
    kind = "single" if isinstance(rows.features["labels"], ClassLabel) else "multi"
    defaults: dict[str, Any] = {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": f"{kind}_label_classification",
        "ignore_mismatched_sizes": True,
        "dtype": torch.float32,  # Half-precision weights are too coarse for small updates.
    }
    model, report = transformers.AutoModelForAudioClassification.from_pretrained(
        name, **defaults | options, output_loading_info=True
    )
    if "layer_weights" in report["missing_keys"]:  # wav2vec 2.0 leaves them uninitialised.
        torch.nn.init.constant_(model.layer_weights, 1 / len(model.layer_weights))
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    if hasattr(extractor, "chunk_length") and hasattr(model.config, "max_source_positions"):
        window = extractor.chunk_length
        seconds = min(window, math.ceil(max(map(_find_max_duration, clips.values()))))
        model.config.max_source_positions = model.config.max_source_positions * seconds // window
        weight = model.encoder.embed_positions.weight[: model.config.max_source_positions]
        model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(weight.detach().clone())
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name, chunk_length=seconds)
    return model, extractor


def trainer_parts(
    model: transformers.PreTrainedModel,
    extractor: Any,
    clips: Mapping[str, Dataset],
    args: transformers.TrainingArguments,
    *,
    balanced: bool = True,
) -> dict[str, Any]:
    """Build the keyword arguments of `Trainer`: the rows, collator, loss and metrics.

    The metrics are `average_precision` and `f1` (macro, with untuned thresholds), and also
    `accuracy` and `uar` if the classes are exclusive.

    Args:
        model: The model from `audio_classifier`.
        extractor: Its feature extractor.
        clips: All parts from `load`, with `task=` and `audio=`.
        args: The training arguments. They are copied, not changed.
        balanced: Whether the loss weights each class by its inverse frequency in `train`.

    Returns:
        The arguments, for `Trainer(**arguments)`.
    """
    rows = _get_training_rows(clips)
    counts = _count_positives(rows, "train")
    if "validation" in clips:
        _count_positives(clips["validation"], "validation")
    if isinstance(rows.features["labels"], ClassLabel):
        weights = len(rows) / np.maximum(counts, 1) / np.count_nonzero(counts)
    else:
        weights = np.maximum(len(rows) - counts, 1) / np.maximum(counts, 1)
    args = copy(args)
    args.remove_unused_columns = False  # Otherwise `audio` is dropped before it is collated.
    args.label_names = ["labels"]
    return {
        "model": model,
        "args": args,
        "processing_class": extractor,
        "train_dataset": rows,
        "eval_dataset": clips.get("validation"),
        "data_collator": _Collator(extractor),
        "compute_loss_func": _WeightedLoss(weights if balanced else np.ones(len(weights))),
        "compute_metrics": _compute_metrics,
    }


def predict(trainer: transformers.Trainer, rows: Dataset) -> pd.DataFrame:
    """Predict clips with a fine-tuned model.

    Args:
        trainer: A `Trainer` built from `trainer_parts`.
        rows: One part from `load`.

    Returns:
        A table for `score_predictions`, with `clip_id` and each class's `<class>_score`.

    Raises:
        InputError: If `rows` is empty, or the trainer reorders rows.
    """
    names = class_names(rows)
    if not len(rows):
        raise InputError(f"There are no {rows.split or 'such'} clips with audio to predict.")
    output: Any = trainer.predict(rows)
    if not np.array_equal(output.label_ids, _get_labels(rows)):
        raise InputError("This Trainer reorders rows to predict; do not group them by length.")
    scores = pd.DataFrame(_compute_probabilities(output), columns=names).add_suffix("_score")
    return pd.concat([rows.select_columns("clip_id").to_pandas(), scores], axis=1)


@dataclass(frozen=True)
class _Collator:
    extractor: Any

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        waves = [np.asarray(row["audio"]["array"]) for row in rows]
        rate = int(rows[0]["audio"]["sampling_rate"])
        window, seconds = getattr(self.extractor, "chunk_length", None), max(map(len, waves)) / rate
        if window and seconds > window + _MAX_CODEC_PADDING_SECONDS:
            raise InputError(f"A clip lasts {seconds:.1f} s, but the model's window is {window} s.")
        padding = "max_length" if window else "longest"
        inputs = self.extractor(waves, sampling_rate=rate, padding=padding, return_tensors="pt")
        return {**inputs, "labels": torch.stack([torch.as_tensor(row["labels"]) for row in rows])}


@dataclass(frozen=True)
class _WeightedLoss:
    """Replaces the losses of wav2vec 2.0 and Whisper, which ignore `problem_type` and weights."""

    weights: np.ndarray

    def __call__(
        self, outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        logits = outputs["logits"].float()
        weights = logits.new_tensor(self.weights)
        if labels.ndim == 1:
            total = functional.cross_entropy(logits, labels, weights, reduction="sum")
        else:
            total = functional.binary_cross_entropy_with_logits(
                logits, labels, pos_weight=weights, reduction="sum"
            )
        if num_items_in_batch is None:
            return total / labels.numel()
        # `Trainer` counts the labels of all accumulated batches. Under DataParallel it passes one
        # count for each GPU, and scales the loss as if each GPU had computed its own.
        return total / torch.as_tensor(num_items_in_batch).sum()


def _compute_metrics(output: Any) -> dict[str, float]:
    scores, is_exclusive = _compute_probabilities(output), output.label_ids.ndim == 1
    truth = _binarize_labels(output.label_ids, scores.shape[1])
    predicted = _binarize_labels(scores.argmax(1) if is_exclusive else scores, scores.shape[1])
    present = np.flatnonzero(truth.any(0))
    metrics = {
        "average_precision": [average_precision_score(truth[:, c], scores[:, c]) for c in present],
        "f1": [f1_score(truth[:, c], predicted[:, c]) for c in present],
    }
    if is_exclusive:
        recalls = [predicted[truth[:, c], c].mean() for c in present]
        metrics |= {"accuracy": predicted[truth], "uar": recalls}
    return {name: float(np.mean(values)) for name, values in metrics.items()}


def _compute_probabilities(output: Any) -> np.ndarray:
    # A model with a weighted sum of layers returns its hidden states after the logits.
    logits = output.predictions[0] if isinstance(output.predictions, tuple) else output.predictions
    if not np.isfinite(logits).all():
        raise InputError("The model's output is not finite; try a lower learning rate.")
    logits = logits.astype(np.float64)
    return softmax(logits, axis=1) if output.label_ids.ndim == 1 else expit(logits)


def _count_positives(rows: Dataset, part: str) -> np.ndarray:
    """Count the clips of each class, and report an empty class before the training starts."""
    if not len(rows):
        raise InputError(f"No clip of {part} is left; fetch more audio, or drop that split.")
    names = class_names(rows)
    counts = _binarize_labels(_get_labels(rows), len(names)).sum(0)
    if absent := [name for name, count in zip(names, counts, strict=True) if not count]:
        logger.warning("%s has 0 positive clips for %s.", part, format_truncated_list(absent))
    return counts


def _get_labels(rows: Dataset) -> np.ndarray:
    return rows.with_format("numpy", ["labels"])[:]["labels"]


def _binarize_labels(labels: np.ndarray, class_count: int) -> np.ndarray:
    return np.eye(class_count, dtype=bool)[labels] if labels.ndim == 1 else labels > 0.5


def _get_training_rows(clips: Mapping[str, Dataset]) -> Dataset:
    if not isinstance(clips, Mapping) or not len(clips.get("train", ())):
        raise InputError("Give all splits from `load`, with clips in `train`; folds need fold=.")
    if "audio" not in clips["train"].features:
        raise InputError("These rows have no `audio`; load them with audio=.")
    return clips["train"]


def _find_max_duration(rows: Dataset) -> float:
    """Return the longest clip's seconds. Only clips without offsets are decoded."""
    seconds = np.full(len(rows), np.nan)
    if {"start", "stop"} <= set(rows.features):
        offsets = rows.select_columns(["start", "stop"]).to_pandas()
        seconds = (offsets["stop"] - offsets["start"]).to_numpy(float) / SAMPLE_RATE
    unknown = (rows[int(index)]["audio"] for index in np.flatnonzero(np.isnan(seconds)))
    decoded = [len(audio["array"]) / int(audio["sampling_rate"]) for audio in unknown]
    return float(np.nanmax([0, *seconds, *decoded]))
