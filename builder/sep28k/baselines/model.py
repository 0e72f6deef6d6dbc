"""The interfaces of a model and of the detector that it trains, and the data that it may see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from sep28k.corpus import Targets, Task, get_task

#: The indices of the rows to fit on, and of the rows to evaluate that fit on.
type IndexPair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Training:
    """The training and validation clips of one fold. No test clip is among them.

    Attributes:
        features: One row for each clip, as `Model.features` returned it.
        votes: Vote counts, with a column for each of `task.labels.types`.
        speakers: An integer code for each clip's speaker group.
        train: The indices of the rows to fit on. All other rows are validation clips.
        holdouts: The (fit, held-out) index pairs on which to choose hyperparameters: the one pair
            (train, validation), or else inner folds of `train` that share no speaker.
        seed: The seed for all randomness in the fit.
        task: The classes to predict.
        auxiliary_shares: The shares of votes for the labels that are not types, such as `music`,
            in the order of `task.labels.names`.
        trained_on: What a saved model records: `split`, `release`, `licence`, and the clip ids in
            `clips` (training) and `validation`.
        shared: A cache for work that several models on the same `Training` can share.
    """

    features: np.ndarray
    votes: np.ndarray
    speakers: np.ndarray
    train: np.ndarray
    holdouts: Sequence[IndexPair]
    seed: int = 0
    task: Task = field(default_factory=get_task)
    auxiliary_shares: np.ndarray | None = field(default=None, repr=False)
    trained_on: Mapping[str, Any] | None = field(default=None, repr=False)
    shared: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _targets(self) -> Targets:
        return compute_targets(self.task, self.votes)

    @property
    def truth(self) -> np.ndarray:
        """Whether each clip has each of `task.classes`, as (clips, classes)."""
        return self._targets.truth

    @property
    def shares(self) -> np.ndarray:
        """The share of raters who voted for each class, as (clips, classes)."""
        return self._targets.shares

    @property
    def has_validation(self) -> bool:
        """Whether `holdouts` is the validation split, and not inner folds."""
        return len(self.train) < len(self.votes)


def compute_targets(task: Task, votes: np.ndarray) -> Targets:
    """Return the targets of clips that `task` keeps, which depend only on the types' `votes`."""
    types = task.labels.types
    table = pd.DataFrame(votes, columns=[f"{label}_votes" for label in types])
    return replace(task, labels=replace(task.labels, names=types)).compute_targets(table)


class Detector(Protocol):
    """A trained model. If it also has a method `save(path)`, it can be saved."""

    @property
    def thresholds(self) -> np.ndarray:
        """For each class, the lowest probability at which it is predicted."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The hyperparameters that training chose, as JSON values for the result."""

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Score clips.

        Args:
            features: Rows of what `Model.features` returned.

        Returns:
            The probability that a rater votes for each class, as (clips, classes).
        """


@runtime_checkable
class Model(Protocol):
    """A training method. The same `Training` always gives the same `Detector`.

    A model may also declare its `Abilities` in an attribute `can`. Without one, a request that its
    detector cannot serve fails only after training.
    """

    @property
    def name(self) -> str:
        """A short name for results and tables."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The options that the user chose, such as the encoder, as JSON values."""

    def features(self, usable: pd.DataFrame) -> np.ndarray:
        """Compute the model's inputs.

        Args:
            usable: The `clip_id`, `path` and `digest` of each clip with usable audio.

        Returns:
            One row, of any shape, for each row of `usable`.
        """

    def fit(self, training: Training) -> Detector:
        """Train on one fold.

        Args:
            training: The fold's training and validation clips.

        Returns:
            The trained detector.
        """


@dataclass(frozen=True)
class Abilities:
    """What a model can do, so that any other request is refused before the work starts.

    Attributes:
        save: Its detectors can be saved.
        leave_out: Its detectors can be refitted without each speaker in turn.
        layer: It can be restricted to one layer of the encoder.
        vectors: It accepts any vectors, including a file of features.
        encoder: The name of its default encoder, or None if it computes its own features.
    """

    save: bool = False
    leave_out: bool = False
    layer: bool = False
    vectors: bool = False
    encoder: str | None = None


@runtime_checkable
class Refittable(Protocol):
    """A detector that can be refitted quickly enough to leave out one speaker at a time."""

    def leave_out(
        self, features: np.ndarray, votes: np.ndarray, parts: Sequence[IndexPair]
    ) -> Iterator[np.ndarray]:
        """Refit only the weights for each (excluded, test) pair, and yield test probabilities."""


@runtime_checkable
class Savable(Protocol):
    """A detector that can be saved."""

    def save(self, path: Path) -> None:
        """Write exactly one file, at `path`."""
