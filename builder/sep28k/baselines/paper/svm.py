"""The paper's SVM: one RBF classifier for each label, on the mean of one encoder layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import numpy as np

from sep28k.baselines.model import Training
from sep28k.baselines.paper.classifiers import (
    ClassifierModel,
    Trial,
    compute_mean_average_precision,
    ensure_layer_axis,
)
from sep28k.baselines.paper.linear import rank_layers
from sep28k.baselines.paper.svm_search import Candidate, RbfSvm, train_candidates
from sep28k.errors import InputError

#: Training and validation clips. A kernel takes 4 bytes for each pair, 8.1 GB at this limit.
MAX_CLIPS = 45_000
#: The search uses at most this many training clips, and as many validation clips.
MAX_SEARCH_CLIPS = 6_000
#: How many of the layers that ridge regression ranks first are tried with an SVM.
LAYER_COUNT = 3


@dataclass(frozen=True)
class Grid:
    """The hyperparameters that are tried on each label's layer. A tie goes to the first."""

    components: Sequence[int | None] = (None, 128)
    gamma: Sequence[float] = (1.0, 0.25)
    c: Sequence[float] = (1.0, 0.3, 3.0)

    def list_candidates(self, label: int, layer: int, size: int) -> list[Candidate]:
        """Return every combination for vectors of `size` numbers."""
        components = dict.fromkeys(k if k and k < size else None for k in self.components)
        return [Candidate(label, layer, *rest) for rest in product(components, self.gamma, self.c)]


def select_candidates(training: Training, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return each label's candidate with the best held-out scores."""
    labels = sorted({candidate.label for candidate in candidates})
    if len(candidates) == len(labels):
        return list(candidates)
    precisions = {
        candidate: compute_mean_average_precision(training, candidate.label, trial.held_out_scores)
        for candidate, trial in train_candidates(training, candidates).items()
    }
    by_label = ([each for each in candidates if each.label == label] for label in labels)
    return [max(group, key=precisions.__getitem__) for group in by_label]


def _subsample_training(training: Training, max_count: int) -> Training:
    """Draw at most `max_count` training clips, and as many validation clips, at random."""
    rng = np.random.default_rng(training.seed)
    parts = (training.train, np.setdiff1d(np.arange(len(training.votes)), training.train))
    if max(map(len, parts)) <= max_count:
        return training
    rows = np.sort(np.concatenate([rng.permutation(part)[:max_count] for part in parts]))

    def reindex_part(part: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(rows, part))

    holdouts = [(reindex_part(fit), reindex_part(held_out)) for fit, held_out in training.holdouts]
    return replace(
        training,
        features=training.features[rows],
        votes=training.votes[rows],
        speakers=training.speakers[rows],
        auxiliary_shares=None,
        train=reindex_part(training.train),
        holdouts=[(fit, held_out) for fit, held_out in holdouts if len(fit)],
    )


@dataclass(frozen=True)
class Svm(ClassifierModel):
    """Searches for each label's layer, then its point of `grid`. The final fit uses every clip."""

    name: ClassVar = "svm"
    scorer_class: ClassVar = RbfSvm
    grid: Grid = Grid()

    def fit_classes(self, training: Training) -> list[Trial]:
        """Return each class's best SVM."""
        if len(training.votes) > MAX_CLIPS:
            raise InputError(
                f"{len(training.votes):,} training and validation clips are more than the SVM's "
                f"limit of {MAX_CLIPS:,}. The nn and linear models have no limit."
            )
        layers = rank_layers(training, self.list_layers(training.features), LAYER_COUNT)
        sample = _subsample_training(training, MAX_SEARCH_CLIPS)
        size = ensure_layer_axis(training.features).shape[2]
        candidates = [Candidate(label, layer) for label in layers for layer in layers[label]]
        candidates = [
            candidate
            for best in select_candidates(sample, candidates)
            for candidate in self.grid.list_candidates(best.label, best.layer, size)
        ]
        selected = select_candidates(sample, candidates)
        trials = train_candidates(training, selected, final=True)
        return [trials[candidate] for candidate in selected]
