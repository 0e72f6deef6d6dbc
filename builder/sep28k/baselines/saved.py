"""The file of a trained model: safetensors, which holds numbers and text but no code."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialize_arrays

from sep28k import __version__
from sep28k.baselines.calibration import Calibration
from sep28k.corpus import Labels, Task, get_task
from sep28k.errors import InputError
from sep28k.io import Output, PathLike, validate_output_path

FORMAT, VERSION = "sep28k-detector", 2
#: Format 1 names neither model nor task: it holds `best` on wav2vec 2.0, for SEP-28k's five types.
_FORMAT_1_METADATA = {"model": "best", "task": None, "encoder_name": "w2v2"}


@dataclass(frozen=True)
class SavedModel:
    """The content of a model's file, which is everything but the encoder.

    `model` is a name in the registry. `encoder_name` is None for a model that was trained on a file
    of features. `metadata` holds JSON values. `path` is set if the model was read from a file.
    """

    model: str
    task: Task
    encoder_name: str | None
    metadata: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    path: Path | None = None

    def get_detector_fields(self) -> dict[str, Any]:
        """Return the keyword arguments of `BaseDetector`."""
        class_count = len(self.task.classes)
        coefficients = self.arrays["calibration"].reshape(2, class_count)
        thresholds = self.arrays["thresholds"].reshape(class_count)
        return {
            "task": self.task,
            "calibration": Calibration(coefficients, thresholds, self.task.exclusive),
            "trained_on": self.metadata.get("trained_on"),
        }


@dataclass(frozen=True, kw_only=True)
class BaseDetector(ABC):
    """The base of our own detectors, which are calibrated on held-out clips and can be saved.

    `trained_on` is `Training.trained_on`. `training_probabilities` are those of the training clips,
    if fitting computed them anyway.
    """

    task: Task
    calibration: Calibration
    trained_on: Mapping[str, Any] | None = field(default=None, repr=False)
    training_probabilities: np.ndarray | None = field(default=None, repr=False)

    @property
    def thresholds(self) -> np.ndarray:
        """For each class, the lowest probability at which it is predicted."""
        return self.calibration.thresholds

    @property
    def settings(self) -> Mapping[str, Any]:
        """What training chose for each class."""
        thresholds = zip(self.task.classes, self.thresholds.tolist(), strict=True)
        return {name: {"threshold": threshold} for name, threshold in thresholds}

    @abstractmethod
    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the probability that a rater votes for each class, as (clips, classes)."""

    @abstractmethod
    def to_saved(self) -> SavedModel:
        """Return the subclass's part of the file. `save` adds `calibration` and `trained_on`."""

    def count_parameters(self) -> int | None:
        """Return how many numbers the detector stores, without its encoder. None is unknown."""
        return sum(array.size for array in self.to_saved().arrays.values())

    def save(self, path: PathLike | Output, *, overwrite: bool = False) -> None:
        """Write the detector in safetensors format, for `load_detector` and `sep28k predict`."""
        saved, labels = self.to_saved(), self.task.labels
        task = {"name": self.task.name, "min_votes": self.task.min_votes}
        metadata = {
            **saved.metadata,
            "version": VERSION,
            "written_by": __version__,
            "model": saved.model,
            "task": task | {"names": labels.names, "raters": labels.raters},
            "encoder_name": saved.encoder_name,
            "trained_on": self.trained_on,
        }
        arrays = {**saved.arrays, "calibration": self.calibration.coefficients}
        arrays["thresholds"] = self.calibration.thresholds
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        content = serialize_arrays(arrays, {FORMAT: json.dumps(metadata)})
        validate_output_path(path, overwrite=overwrite).write(content)


def read_saved_model(path: PathLike) -> SavedModel:
    """Read a model's file of any format so far."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    with reject_corrupt_file(path), safe_open(path, "np") as file:
        metadata = json.loads((file.metadata() or {})[FORMAT])
        if metadata["version"] > VERSION:
            raise InputError(f"{path}: written by a newer sep28k-speakers; upgrade to read it.")
        if metadata["version"] == 1:
            metadata |= _FORMAT_1_METADATA
        arrays = {name: array.copy() for name, array in file.get_tensors().items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("the weights are not finite")
        task = get_task()
        if stored := metadata["task"]:
            labels = Labels(tuple(stored["names"]), stored["raters"])
            task = get_task(stored["name"], labels, stored["min_votes"])
        return SavedModel(metadata["model"], task, metadata["encoder_name"], metadata, arrays, path)


@contextmanager
def reject_corrupt_file(path: Path | None) -> Iterator[None]:
    """Convert the errors that a missing or misshapen part of the file causes to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: this is not a model from `sep28k baseline --save`, or it is damaged."
        ) from error
