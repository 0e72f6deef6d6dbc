"""A system's predictions in the row order of a split, and their scores on any of its clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from sep28k.errors import InputError
from sep28k.evaluation.metrics import (
    Resamples,
    compute_agreement,
    compute_vote_fit,
    count_effective_speakers,
    summarize_bootstrap,
    summarize_jackknife,
)
from sep28k.evaluation.predictions import get_decisions, get_scale, get_scores
from sep28k.evaluation.results import Scores
from sep28k.evaluation.thresholds import apply_thresholds
from sep28k.splits import Split

#: Resampled metrics by label and name. Those of all labels together have the label None.
type Metrics = dict[str | None, dict[str, np.ndarray]]

#: The metrics that are means over labels, and the metric that each averages.
_MACRO_METRICS = {"macro_f1": "f1", "uar": "recall"}


@dataclass(frozen=True)
class AlignedPredictions:
    """Arrays by class over the split's clips. `rows` are the test clips that have a prediction."""

    split: Split
    rows: np.ndarray
    decisions: Mapping[str, np.ndarray]
    scores: Mapping[str, np.ndarray]
    probabilities: Mapping[str, np.ndarray]

    @classmethod
    def from_table(cls, split: Split, predictions: pd.DataFrame) -> AlignedPredictions:
        """Align a predictions table. Classes with only scores are decided at 0.5."""
        source_rows = pd.Index(predictions["clip_id"]).get_indexer(split.clips["clip_id"])
        rows = np.sort(split.scored_indices[source_rows[split.scored_indices] >= 0])
        if not len(rows):
            raise InputError(f"No prediction is for a test clip of {split.name}.")

        def align_column(column: pd.Series) -> np.ndarray:
            if not np.isfinite(values := column.to_numpy(float)).all():
                raise InputError(f"{column.name} has values that are not finite numbers.")
            return values[source_rows]

        columns = get_scores(predictions, split.classes)
        scores = {label: align_column(column) for label, column in columns.items()}
        probabilities = {
            label: expit(scores[label]) if scale == "logit" else scores[label]
            for label, column in columns.items()
            if (scale := get_scale(column)) != "score"
        }
        found = {
            k: align_column(c) > 0 for k, c in get_decisions(predictions, split.classes).items()
        }
        if scores:
            matrix = np.column_stack(list((scores | probabilities).values()))
            decided = apply_thresholds(split.task, matrix, 0.5)
            found = dict(zip(scores, decided.T, strict=True)) | found
        decisions = {label: found[label] for label in split.classes if label in found}
        if not decisions or (split.task.exclusive and len(decisions) < len(split.classes)):
            raise InputError(f"Predictions are needed for {', '.join(split.classes)}.")
        if split.task.exclusive and (np.sum(list(decisions.values()), 0)[rows] != 1).any():
            raise InputError(f"In the task {split.task.name}, a clip gets exactly one class.")
        return cls(split, rows, decisions, scores, probabilities)

    def get_truth(self, label: str, rows: np.ndarray) -> np.ndarray:
        """Return whether the clips at `rows` have `label`."""
        return self.split.truth[rows, self.split.classes.index(label)]

    def get_votes(self, label: str, rows: np.ndarray) -> np.ndarray:
        """Return the votes for the dysfluency type `label` at `rows`."""
        return self.split.votes[rows, self.split.task.labels.types.index(label)]

    def compute_metrics(self, rows: np.ndarray, resamples: Resamples) -> Metrics:
        """Compute every metric on the clips at `rows` and on each of their resamples."""
        undefined = np.full(resamples.counts.shape[1], np.nan)
        metrics: Metrics = {}
        is_correct = np.zeros(len(rows), bool)
        for label, decisions in self.decisions.items():
            truth, area = self.get_truth(label, rows), undefined
            if label in self.scores:
                area = resamples.score_ranking(self.scores[label][rows], truth)
            metrics[label] = resamples.score_decisions(decisions[rows], truth)
            metrics[label]["average_precision"] = area
            is_correct |= decisions[rows] & truth
        overall = {"macro_f1": self._compute_macro_f1(metrics)}
        if self.split.task.exclusive:
            with np.errstate(invalid="ignore"):
                clip_counts = resamples.count_clips(np.ones_like(is_correct))
                overall["accuracy"] = resamples.count_clips(is_correct) / clip_counts
            overall["uar"] = _average_labels(metrics, "recall")
        return metrics | {None: overall}

    def compute_scores(self, rows: np.ndarray, total: int) -> Scores:
        """Score the clips at `rows`, which are those with a prediction among `total` test clips."""
        speakers = self.split.speaker_codes[rows]
        metrics = self.compute_metrics(rows, Resamples.draw_bootstrap(speakers))
        labels = {label: self._score_label(label, rows, metrics[label]) for label in self.decisions}
        speaker_count = count_known_speakers(self.split, rows)
        scores: dict[str, Any] = {
            "clips": len(rows),
            "speakers": speaker_count or None,
            "effective_speakers": count_effective_speakers(speakers) if speaker_count else None,
            "coverage": {"scored": len(rows), "total": total, "share": len(rows) / total},
        }
        for name, values in metrics[None].items():
            scores |= summarize_bootstrap(name, values)
        present = [label for label in labels.values() if label["positives"]]
        if self.split.task.exclusive:
            # Guessing each class at its rate gives the highest macro F1 without inputs.
            scores["macro_f1_chance"] = scores["uar_chance"] = 1 / len(present)
            scores["accuracy_chance"] = max(label["positives"] for label in present) / len(rows)
            decisions = np.column_stack([values[rows] for values in self.decisions.values()])
            counts = self.split.truth[rows].T.astype(int) @ decisions
            scores["confusion"] = pd.DataFrame(counts, [*labels], [*labels]).to_dict("index")
        else:
            levels = [label["chance"]["f1"] or 0 for label in present]
            is_defined = scores["macro_f1"] is not None
            scores["macro_f1_chance"] = float(np.mean(levels)) if is_defined else None
        return scores | {"labels": labels}

    def score_unanimous_clips(self) -> dict[str, Any]:
        """Return F1 on the clips whose raters all agree: on the label, or on the task's types."""
        rows, task = self.rows, self.split.test_task or self.split.task
        resamples = Resamples.draw_bootstrap(self.split.speaker_codes[rows])
        types = [t for t in task.labels.types if t in task.classes] or task.labels.types
        unanimous = {t: np.isin(self.get_votes(t, rows), (0, task.labels.raters)) for t in types}
        metrics: Metrics = {}
        labels = {}
        for label, decisions in self.decisions.items():
            mask = np.all(list(unanimous.values()), 0) if task.exclusive else unanimous[label]
            truth = self.get_truth(label, rows) & mask
            metrics[label] = resamples.score_decisions(decisions[rows] & mask, truth)
            clips, positives = int(mask.sum()), int(truth.sum())
            chance = 2 * positives / (clips + positives) if positives else None
            labels[label] = {"clips": clips, "positives": positives, "f1_chance": chance}
            labels[label] |= summarize_bootstrap("f1", metrics[label]["f1"])
        return summarize_bootstrap("macro_f1", self._compute_macro_f1(metrics)) | {"labels": labels}

    def _compute_macro_f1(self, metrics: Metrics) -> np.ndarray:
        """Return the mean F1 of the labels, which is undefined unless all have predictions."""
        mean = _average_labels(metrics, "f1")
        return mean if len(metrics) == len(self.split.classes) else np.full_like(mean, np.nan)

    def _score_label(
        self, label: str, rows: np.ndarray, metrics: Mapping[str, np.ndarray]
    ) -> dict[str, Any]:
        """Summarize one label's metrics, with the best level of each that needs no inputs."""
        truth, task = self.get_truth(label, rows), self.split.test_task or self.split.task
        scores: dict[str, Any] = {"positives": int(truth.sum())}
        for name, values in metrics.items():
            scores |= summarize_bootstrap(name, values)
        scores["error"] = float(np.mean(self.decisions[label][rows] != truth))
        scores |= dict.fromkeys(("sse", "g2", "pc", "kappa", "rater_f1"))
        if label in task.labels.types:
            votes = self.get_votes(label, rows)
            scores |= compute_agreement(votes, task.labels.raters, task.min_votes)
        # Always predicting the label has the best F1, and the majority class the lowest error.
        rate = scores["positives"] / len(rows)
        levels = {"f1": 2 * rate / (1 + rate), "precision": rate, "recall": 1.0}
        chance: dict[str, float | None] = {**levels, "average_precision": rate}
        chance = (chance if rate else dict.fromkeys(chance)) | {"error": min(rate, 1 - rate)}
        if not task.exclusive:
            index, raters = self.split.classes.index(label), task.labels.raters
            shares, (mean, median) = self.split.shares[rows, index], self._priors[:, rows, index]
            chance |= compute_vote_fit(mean, shares, raters)
            chance["highest_pc"] = compute_vote_fit(median, shares, raters)["pc"]
            if label in self.probabilities:
                scores |= compute_vote_fit(self.probabilities[label][rows], shares, raters)
        return scores | {"chance": chance}

    @cached_property
    def _priors(self) -> np.ndarray:
        """The mean and median vote share in each test clip's training set, (2, clips, classes)."""
        # A constant model predicts the mean if it is fitted by G², and the median by Pc.
        priors = np.zeros((2, *self.split.shares.shape))
        for fold in self.split.folds:
            if len(shares := self.split.shares[fold.train if len(fold.train) else fold.test]):
                priors[0, fold.test], priors[1, fold.test] = shares.mean(0), np.median(shares, 0)
        return priors


def count_known_speakers(split: Split, rows: np.ndarray) -> int:
    """Count the labelled speakers of the clips at `rows`; episodes and clips never count."""
    return len(split.speaker_names.array[rows].dropna().unique())


def average_seeds(seeds: Sequence[Metrics]) -> Metrics:
    """Return the mean of each metric over a system's seeds."""
    return {
        label: {name: np.mean([seed[label][name] for seed in seeds], 0) for name in metrics}
        for label, metrics in seeds[0].items()
    }


def compute_difference(
    first: Metrics, second: Metrics, split: Split, row_sets: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Test `second` minus `first`, which are on one jackknife. `row_sets` are their clips."""
    differences: Metrics = {
        label: {name: values - first[label][name] for name, values in metrics.items()}
        for label, metrics in second.items()
        if label in first
    }
    overall = differences.pop(None)
    for name, averaged in _MACRO_METRICS.items():
        if name in overall and not np.isnan(overall[name][0]):
            overall[name] = _average_labels(differences, averaged)
    effective_count = min(count_effective_speakers(split.speaker_codes[rows]) for rows in row_sets)
    knows_speakers = all(count_known_speakers(split, rows) for rows in row_sets)

    def summarize_metrics(metrics: Mapping[str, np.ndarray]) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        for name, values in metrics.items():
            summary |= summarize_jackknife(name, values, effective_count)
            summary |= {} if knows_speakers else {f"{name}_p": None}
        return summary

    labels = {label: summarize_metrics(metrics) for label, metrics in differences.items()}
    macro_labels = [label for label in labels if labels[label]["f1"] is not None]
    return summarize_metrics(overall) | {"macro_labels": macro_labels, "labels": labels}


def _average_labels(metrics: Metrics, name: str) -> np.ndarray:
    """Average a metric over the labels for which it is defined on the clips themselves."""
    values = np.array([label[name] for label in metrics.values()])
    defined = values[~np.isnan(values[:, 0])]
    return defined.mean(0) if len(defined) else values[0]
