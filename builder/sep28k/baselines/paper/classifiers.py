"""The base of the models that have one binary classifier for each class."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, ClassVar, get_args, get_type_hints

import numpy as np

from sep28k.baselines.calibration import Calibration
from sep28k.baselines.features import BaseModel, EncodedFeatures
from sep28k.baselines.model import Abilities, Training
from sep28k.baselines.saved import BaseDetector, SavedModel
from sep28k.corpus import Task
from sep28k.encoders import Encoder
from sep28k.errors import InputError
from sep28k.evaluation import compute_average_precision
from sep28k.io import run_in_threads

#: Maps features to one class's scores, which are higher where the class is likelier.
type Scorer = Callable[[np.ndarray], np.ndarray]


def ensure_layer_axis(features: np.ndarray) -> np.ndarray:
    """Return `features` as (clips, layers, size), also for an encoder without layers."""
    return features[:, None] if features.ndim == 2 else features


def prepend_bias(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` in float32, with a first column of ones."""
    return np.hstack([np.ones((len(vectors), 1)), vectors], dtype=np.float32)


def list_fitted_classes(task: Task) -> range:
    """Return the classes that need a classifier. Of two exclusive classes, only the second does."""
    count = len(task.classes)
    return range(int(task.exclusive and count == 2), count)


def stack_scores(task: Task, scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return (clips, classes) from the scores of each of `list_fitted_classes`."""
    return np.column_stack([-scores[0]] * list_fitted_classes(task).start + list(scores))


def compute_balanced_weights(truth: np.ndarray) -> np.ndarray:
    """Return sample weights under which positives and negatives each have half of the total."""
    return len(truth) / (2 * np.where(truth, truth.sum(), (~truth).sum()))


def compute_mean_average_precision(
    training: Training, label: int, held_out_scores: Sequence[np.ndarray]
) -> float:
    """Return the objective of every search, averaged over the holdouts that have a positive."""
    truth = training.truth[:, label]
    precisions = [
        compute_average_precision(scores, truth[rows])
        for scores, (_, rows) in zip(held_out_scores, training.holdouts, strict=True)
        if truth[rows].any()
    ]
    return float(np.mean(precisions)) if precisions else 0.0


@dataclass(frozen=True)
class Scaler:
    """Selects one layer, and standardises it by the training clips' mean and deviation."""

    layer: int
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, training: Training, layer: int) -> Scaler:
        """Estimate the mean and deviation of `layer`."""
        vectors = ensure_layer_axis(training.features)[training.train, layer]
        vectors = vectors.astype(np.float32, copy=False)
        mean = vectors.mean(0, dtype=np.float64).astype(np.float32)
        vectors -= mean
        scale = np.sqrt(np.einsum("ij,ij->j", vectors, vectors) / len(vectors))
        return cls(layer, mean, np.where(scale > 0, scale, np.float32(1)))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the standardised layer of `features`."""
        layer = ensure_layer_axis(features)[:, self.layer]
        vectors = np.subtract(layer, self.mean, dtype=np.float32)
        vectors /= self.scale
        return vectors


@dataclass(frozen=True)
class LinearScorer:
    """A linear function of one standardised layer."""

    scaling: Scaler
    weights: np.ndarray
    bias: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a score for each clip."""
        return self.scaling(features) @ self.weights + self.bias


@dataclass(frozen=True)
class Trial:
    """One class's classifier under one set of hyperparameters, `settings`, with its scores.

    `scorer` is None in a trial that is only compared with others.
    """

    scorer: Scorer | None
    held_out_scores: Sequence[np.ndarray]
    training_scores: np.ndarray
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ClassifierDetector(BaseDetector):
    """A scorer for each of `list_fitted_classes`, for features of one `shape` for each clip.

    `source` is None if the features came from a file.
    """

    model: str
    source: EncodedFeatures | None
    shape: tuple[int, ...]
    scorers: Sequence[Any]
    class_settings: Mapping[str, Any]

    @property
    def settings(self) -> Mapping[str, Any]:
        """The hyperparameters and the threshold of each class."""
        return self.class_settings

    @property
    def encoder(self) -> Encoder:
        """The encoder that turns audio into this detector's features."""
        if self.source is None:
            raise InputError(
                "This model was trained on a file of features, so it cannot take audio. In "
                "Python, load_detector(path).predict(features) takes features of the same kind."
            )
        return self.source.encoder

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the probability that a rater votes for each class, as (clips, classes)."""
        if features.shape[1:] != self.shape:
            raise InputError(
                f"This model takes features of the shape {self.shape} for each clip, "
                f"not {features.shape[1:]}."
            )
        return self.calibrate_scores(run_in_threads(lambda scorer: scorer(features), self.scorers))

    def calibrate_scores(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """Return (clips, classes) probabilities from the output of each scorer."""
        return self.calibration(stack_scores(self.task, scores))

    def count_parameters(self) -> int | None:
        """Return how many numbers the scorers store, or None if they are scikit-learn's."""
        return super().count_parameters() if is_dataclass(self.scorers[0]) else None

    def to_saved(self) -> SavedModel:
        """Return the scorers' numbers, and the identity of the encoder."""
        if not is_dataclass(self.scorers[0]):
            raise InputError(f"A {self.model} cannot be saved, since its only format is pickle.")
        metadata: dict[str, Any] = {"shape": self.shape, "settings": self.settings}
        if source := self.source:
            metadata |= {"encoder": source.description, "encoder_digest": source.identity}
        arrays: dict[str, np.ndarray] = {}
        for index, scorer in enumerate(self.scorers):
            arrays |= _flatten_fields(scorer, f"scorers.{index}")
        return SavedModel(self.model, self.task, source.name if source else None, metadata, arrays)


@dataclass(frozen=True)
class ClassifierModel(BaseModel):
    """A model on vectors. A subclass implements `fit_classes`, and names its scorers' class."""

    can: ClassVar = Abilities(save=True, layer=True, vectors=True, encoder="w2v2")
    scorer_class: ClassVar[type] = LinearScorer
    detector_class: ClassVar[type[ClassifierDetector]] = ClassifierDetector
    #: False if the scorers return logits already.
    needs_calibration: ClassVar[bool] = True

    @abstractmethod
    def fit_classes(self, training: Training) -> list[Trial]:
        """Return the chosen classifier for each of `list_fitted_classes`."""

    def list_layers(self, features: np.ndarray) -> list[int]:
        """Return the indices of the layers to search."""
        count = ensure_layer_axis(features).shape[1]
        if self.layer is None:
            return list(range(count))
        if not 1 <= self.layer <= count:
            raise InputError(f"There is no layer {self.layer}: the encoder has {count}.")
        return [self.layer - 1]

    def fit(self, training: Training) -> ClassifierDetector:
        """Fit a classifier for each class, and calibrate them on their held-out scores."""
        task, trials = training.task, self.fit_classes(training)
        training_scores = stack_scores(task, [trial.training_scores for trial in trials])
        held_out = stack_scores(task, [np.concatenate(trial.held_out_scores) for trial in trials])
        calibration = Calibration.fit(
            training, held_out, lambda: training_scores, calibrate=self.needs_calibration
        )
        by_class = [trials[0]] * list_fitted_classes(task).start + trials
        thresholds = calibration.thresholds.tolist()
        return self.detector_class(
            task=task,
            calibration=calibration,
            trained_on=training.trained_on,
            training_probabilities=calibration(training_scores),
            model=self.name,
            source=self.source if isinstance(self.source, EncodedFeatures) else None,
            shape=training.features.shape[1:],
            scorers=[trial.scorer for trial in trials],
            class_settings={
                name: {**trial.settings, "threshold": threshold}
                for name, trial, threshold in zip(task.classes, by_class, thresholds, strict=True)
            },
        )

    @classmethod
    def restore(cls, saved: SavedModel, encoder: Encoder | None) -> ClassifierDetector:
        """Rebuild a saved detector, and check that `encoder` is the one it was trained on."""
        source = EncodedFeatures(encoder) if encoder else None
        if source and source.identity != saved.metadata["encoder_digest"]:
            raise InputError(
                f"{saved.path}: trained on {saved.metadata['encoder']}, not on "
                f"{source.description}. Give that encoder."
            )
        detector = cls.detector_class(
            **saved.get_detector_fields(),
            model=saved.model,
            source=source,
            shape=tuple(saved.metadata["shape"]),
            scorers=[
                _unflatten_fields(cls.scorer_class, saved.arrays, f"scorers.{index}")
                for index in range(len(list_fitted_classes(saved.task)))
            ],
            class_settings=saved.metadata["settings"],
        )
        # Arrays of inconsistent shapes fail here, where the caller reports a corrupt file.
        detector.predict(np.zeros((1, *detector.shape), np.float32))
        return detector


def _flatten_fields(value: Any, name: str) -> dict[str, np.ndarray]:
    """Return a dataclass's numbers by dotted name. So scorers' field names are a stored format."""
    if not is_dataclass(value):
        return {} if value is None else {name: np.asarray(value)}
    parts = (_flatten_fields(part, f"{name}.{field}") for field, part in vars(value).items())
    return {key: array for part in parts for key, array in part.items()}


def _unflatten_fields(value_type: Any, arrays: Mapping[str, np.ndarray], name: str) -> Any:
    """Invert `_flatten_fields` for a value of `value_type`."""
    if isinstance(value_type, type) and is_dataclass(value_type):
        fields = get_type_hints(value_type).items()
        return value_type(
            **{field: _unflatten_fields(hint, arrays, f"{name}.{field}") for field, hint in fields}
        )
    if type(None) in get_args(value_type):
        return arrays.get(name)
    return value_type(arrays[name].item()) if value_type in (int, float) else arrays[name]
