"""Train the detector: several heads, then a calibration and the thresholds."""

from collections.abc import Sequence
from functools import cache
from itertools import batched
from math import ceil, exp
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from sep28k.baselines.best.detections import NOT_STUTTERED
from sep28k.baselines.best.detector import BATCH_SIZE, BestDetector
from sep28k.baselines.best.events import compute_frame_scores, fit_extent_thresholds
from sep28k.baselines.best.head import Ensemble, Head
from sep28k.baselines.best.projection import Projection, round_to_half
from sep28k.baselines.calibration import Calibration
from sep28k.baselines.model import Training
from sep28k.encoders import cpu_supports, limit_to_one_thread
from sep28k.features import RECURRENCE_SIZE, FrameEncoder
from sep28k.io import map_in_threads, run_in_threads


class Recipe(NamedTuple):
    """How a head is trained. `mean_shift` is the parameter of `_augment_batch`."""

    epoch_count: int
    mean_shift: float


#: Longer training with shifted means scores clips better, but it narrows the evidence and hides
#: how severely a speaker stutters. So only the heads of the first recipe locate events.
RECIPES = (Recipe(5, 0.0), Recipe(12, 0.7))
HEADS_PER_RECIPE = 3
#: A corpus of a few dozen clips gets more epochs, to reach this number of steps.
MIN_STEP_COUNT = 100
#: Heads run at half the encoder's frame rate, which halves their cost.
_STRIDE = 2
_LEARNING_RATE = 4e-3
#: The largest change of a batch's tempo, as a logarithm.
_MAX_LOG_TEMPO = 0.15
#: The weight decay is 1 up to this number of clips. Beyond it, the decay per epoch is constant.
_DECAY_CLIP_COUNT = 2_000
#: How far a target is moved from the share of votes towards the label, 0 or 1.
_LABEL_WEIGHT = 0.3
#: The weight of an auxiliary target in the loss, relative to a class.
_AUXILIARY_WEIGHT = 0.5
#: The projection is fitted on every fourth frame of at most this number of training clips.
_PROJECTION_CLIP_COUNT = 1_500


def train_detector(encoder: FrameEncoder, training: Training) -> BestDetector:
    """Fit the weights on the training rows, and the calibration and thresholds on the holdouts."""
    rng, task = np.random.default_rng(training.seed), training.task
    projection, clips = _project_clips(training, rng)
    targets, loss_weights = _build_targets(training)
    device = getattr(encoder.source, "device", "cpu")
    is_reduced = getattr(encoder.source, "precision", "fp32") != "fp32"
    bf16 = is_reduced and device == "cpu" and cpu_supports("bf16")
    # Without a validation split, each inner fold gets one more head, which is only scored.
    inner_folds = [] if training.has_validation else [rows for rows, _ in training.holdouts]
    jobs = [(training.train, recipe) for recipe in RECIPES for _ in range(HEADS_PER_RECIPE)]
    head_count, class_count = len(jobs), len(task.classes)
    jobs += [(rows, RECIPES[0]) for rows in inner_folds]
    seeds = rng.integers(2**62, size=len(jobs)).tolist()
    progress = tqdm(total=len(jobs), desc="training", unit="head", leave=False, disable=None)

    def run_job(index: int) -> Head:
        rows, recipe = jobs[index]
        head = Head(clips[0].shape[1], targets.shape[1], seeds[index]).to(device)
        inputs = [clips[row] for row in rows]
        _train_head(head, recipe, inputs, targets[rows], loss_weights, bf16=bf16)
        progress.update()
        return head.cpu().eval()

    with progress:
        # In reverse order, the longest jobs start before the shortest.
        heads = run_in_threads(run_job, reversed(range(len(jobs))))[::-1]
    ensemble = Ensemble(heads[:head_count], _STRIDE, HEADS_PER_RECIPE)

    def score_rows(scorer: Ensemble, rows: np.ndarray) -> list[tuple[Tensor, Tensor]]:
        def score_batch(batch: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
            with limit_to_one_thread():
                logits, log_weights = scorer([clips[row] for row in batch])
            return list(zip(logits, log_weights, strict=True))

        batches = map_in_threads(score_batch, batched(rows, BATCH_SIZE, strict=False))
        return [output for batch in batches for output in batch]

    def stack_logits(outputs: Sequence[tuple[Tensor, Tensor]]) -> np.ndarray:
        return np.stack([logits[:class_count] for logits, _ in outputs])

    scorers = [Ensemble([head], _STRIDE, 1) for head in heads[head_count:]] or [ensemble]
    held_out = [rows for _, rows in training.holdouts]
    outputs = [
        output for each in map(score_rows, scorers, held_out, strict=True) for output in each
    ]
    logits = stack_logits(outputs)
    calibration = Calibration.fit(
        training, logits, lambda: stack_logits(score_rows(ensemble, training.train))
    )
    is_stutter = ~np.isin(task.labels.types, NOT_STUTTERED)
    votes = training.votes[np.concatenate(held_out)][:, is_stutter]
    probabilities = calibration(logits)
    fluent_clips = [
        compute_frame_scores(probabilities[row], outputs[row][1][:, :class_count].numpy(), task)
        for row in np.flatnonzero((votes < task.min_votes).all(axis=1))
    ]
    return BestDetector(
        task=task,
        calibration=calibration,
        trained_on=training.trained_on,
        encoder=encoder,
        projection=projection,
        ensemble=ensemble,
        extent_thresholds=fit_extent_thresholds(fluent_clips, task),
    )


def _project_clips(training: Training, rng: np.random.Generator) -> tuple[Projection, list[Tensor]]:
    """Fit the projection on training clips, and return it with every clip's float16 projection."""
    sample = training.features[np.sort(rng.permutation(training.train)[:_PROJECTION_CLIP_COUNT])]

    def fit_projection(clips: Sequence[np.ndarray]) -> Projection:
        with limit_to_one_thread():
            return Projection.fit(clip[::4].copy() for clip in clips)

    def project_batch(batch: Sequence[np.ndarray]) -> list[Tensor]:
        with limit_to_one_thread():
            return [projection(clip).half() for clip in batch]

    # The pool limits BLAS to one thread, so that the result does not depend on the core count.
    (projection,) = run_in_threads(fit_projection, [sample])
    batches = map_in_threads(project_batch, batched(training.features, BATCH_SIZE, strict=False))
    return projection, [clip for batch in batches for clip in batch]


def _build_targets(training: Training) -> tuple[Tensor, Tensor]:
    """Return the (clips, outputs) targets, classes first, and each output's weight in the loss."""
    targets = training.shares + _LABEL_WEIGHT * (training.truth - training.shares)
    class_count = targets.shape[1]
    if training.auxiliary_shares is not None:
        targets = np.column_stack([targets, training.auxiliary_shares])
    weights = np.where(np.arange(targets.shape[1]) < class_count, 1, _AUXILIARY_WEIGHT)
    return torch.tensor(targets).float(), torch.tensor(weights / class_count).float()


def _train_head(
    head: Head,
    recipe: Recipe,
    clips: Sequence[Tensor],
    targets: Tensor,
    loss_weights: Tensor,
    *,
    bf16: bool,
) -> None:
    """Fit all outputs at once, on one core or on the head's GPU."""
    batch_count = ceil(len(clips) / BATCH_SIZE)
    epoch_count = max(recipe.epoch_count, ceil(MIN_STEP_COUNT / batch_count))
    decay = min(1, _DECAY_CLIP_COUNT / len(clips))
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, epoch_count * batch_count, pct_start=0.15, cycle_momentum=False
    )
    with limit_to_one_thread(), torch.enable_grad():
        for _ in range(epoch_count):
            for rows in torch.randperm(len(clips), generator=head.generator).split(BATCH_SIZE):
                batch = [clips[row] for row in rows.tolist()]
                batch = _augment_batch(batch, recipe.mean_shift, head.generator)
                with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                    logits, _ = head(batch)
                losses = functional.binary_cross_entropy_with_logits(
                    logits, targets[rows].to(logits), loss_weights.to(logits), reduction="sum"
                )
                optimizer.zero_grad()
                (losses / len(rows)).backward()
                optimizer.step()
                schedule.step()
        head.load_state_dict({name: round_to_half(x) for name, x in head.state_dict().items()})


def _augment_batch(
    clips: Sequence[Tensor], mean_shift: float, generator: torch.Generator
) -> list[Tensor]:
    """Pool pairs of frames at a random tempo, and shift each clip's mean content."""
    tempo, phase, *shares = torch.rand(2 + len(clips), generator=generator).tolist()
    step = _STRIDE * exp(_MAX_LOG_TEMPO * (2 * tempo - 1))

    @cache
    def get_pair_indices(length: int) -> Tensor:
        positions = torch.linspace(0, length - 1, max(1, round(length / step))) + phase
        return (positions + torch.tensor([[-1], [0]])).round().clamp(0, length - 1).long()

    pairs = ((clip, get_pair_indices(len(clip))) for clip in clips)
    pooled = [
        (clip.index_select(0, first).float() + clip.index_select(0, second)) / 2
        for clip, (first, second) in pairs
    ]
    if mean_shift:
        # Moving the mean towards another clip's, by a share of at most `mean_shift`, imitates
        # another speaker and microphone.
        means = torch.stack([clip[:, :-RECURRENCE_SIZE].mean(0) for clip in pooled])
        shifts = mean_shift * torch.tensor(shares)[:, None] * (means.roll(1, 0) - means)
        for clip, shift in zip(pooled, shifts, strict=True):
            clip[:, :-RECURRENCE_SIZE] += shift
    return pooled
