"""Classification tasks: which classes a model predicts, and each clip's ground truth."""

from dataclasses import dataclass
from numbers import Integral

lazy import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from sep28k.corpus.labels import DYSFLUENCIES, FLUENT_LABEL, SEP28K_LABELS, Labels
from sep28k.errors import InputError

#: The tasks of every corpus. The name of each dysfluency type is a task too.
TASKS = ("types", "binary", "single")

#: A vote for `FLUENT_LABEL` contradicts these types. It does not contradict an interjection.
_STUTTERED_TYPES = tuple(label for label in DYSFLUENCIES if label != "interjection")


@dataclass(frozen=True)
class Targets:
    """The ground truth, with a row for each clip and a column for each of the task's classes.

    `kept` marks the clips to which the task assigns a class. `shares` is the share of raters who
    voted for a type; in an exclusive task, it is `truth` as 0 or 1.
    """

    kept: np.ndarray
    truth: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class Task:
    """A task on a corpus's `labels`, each of which holds from `min_votes`. See `get_task`."""

    name: str
    labels: Labels
    min_votes: int

    @property
    def exclusive(self) -> bool:
        """Whether a clip has exactly one class."""
        return self.name != "types"

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the columns of `Targets`."""
        if self.name == "types":
            return self.labels.types
        if self.name == "single":
            return ("fluent", *self.labels.types)
        return ("fluent", "dysfluent" if self.name == "binary" else self.name)

    def compute_targets(self, clips: pd.DataFrame | pa.Table) -> Targets:
        """Return the ground truth of `clips`, from their `<label>_votes` columns."""
        types = self.labels.types
        votes = np.column_stack([clips[f"{label}_votes"] for label in types])
        positive = votes >= self.min_votes
        if not self.exclusive:
            return Targets(np.ones(len(votes), bool), positive, votes / self.labels.raters)
        fluent, disputed = ~positive.any(1), np.zeros(len(votes), bool)
        if FLUENT_LABEL in self.labels.names:
            voted_fluent = np.asarray(clips[f"{FLUENT_LABEL}_votes"]) >= self.min_votes
            fluent &= voted_fluent
            disputed = voted_fluent & positive[:, np.isin(types, _STUTTERED_TYPES)].any(1)
        if self.name == "single":
            dysfluent = positive & ((positive.sum(1) == 1) & ~disputed)[:, None]
        elif self.name == "binary":
            dysfluent = positive.any(1)
        else:
            dysfluent = positive[:, types.index(self.name)]
        truth = np.column_stack([fluent, dysfluent])
        return Targets(truth.sum(1) == 1, truth, truth.astype(np.float64))


def get_task(
    task: str | Task | None = None, labels: Labels = SEP28K_LABELS, min_votes: int | None = None
) -> Task:
    """Return a task by name.

    Args:
        task: `types` (the default) detects each dysfluency type. `binary` separates fluent from
            dysfluent clips. `single` classifies clips that are fluent or have exactly one type.
            The name of a type, such as `block`, separates that type from fluent clips.
        labels: The labels of the corpus.
        min_votes: The number of votes from which a label holds. The default is a majority.

    Returns:
        The task. Its `classes` name the columns of targets and predictions.

    Raises:
        InputError: If the corpus has no such task, or `min_votes` is out of range.

    Example:
        `get_task("block").classes` is `("fluent", "block")`.
    """
    if isinstance(task, Task):
        return get_task(task.name, labels, task.min_votes if min_votes is None else min_votes)
    name = "types" if task is None else str(task).lower()
    if name not in (names := (*TASKS, *labels.types)):
        raise InputError(f"There is no task {task!r}; choose from {', '.join(names)}.")
    if not labels.types:
        raise InputError("This corpus has no labels to detect; its table needs columns of votes.")
    votes = labels.majority if min_votes is None else min_votes
    if not (isinstance(votes, Integral) and 1 <= votes <= labels.raters):
        raise InputError(
            f"min_votes must be a whole number from 1 to {labels.raters}, not {votes}."
        )
    return Task(name, labels, int(votes))
