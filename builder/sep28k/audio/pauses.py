"""Score each position in a recording as the start of an official clip.

SEP-28k's and FluencyBank's clips were cut at pauses: speech starts about 1 s into a clip, or stops
about 2 s into it. A small network scores both edges from the levels around them. Its input has no
absolute level and no spectrum, so gain and codec do not matter. `benchmarks/fit_pauses.py` fits it.
"""

import json
from functools import cache

import numpy as np

from sep28k.corpus import SAMPLE_RATE
from sep28k.io import settings

FRAME_SAMPLES = SAMPLE_RATE // 100
CLIP_FRAMES = 300
#: The frames of a clip at which speech starts, and stops.
EDGE_FRAMES = (103, 195)
#: A shift this small counts as none, because decoders differ in the delay that they remove.
TOLERANCE_FRAMES = 5
#: The share of aligned clips that have a detectable edge.
DETECTABLE_SHARE = 0.93
NETWORK_PATH = settings.METADATA / "alignment" / "pauses.json"

#: The bounds, in frames from an edge, of the windows whose mean levels are the network's input.
_WINDOWS = np.array([-80, -60, -45, -30, -18, -10, -6, -3, -1, 0, 1, 3, 6, 10, 18, 30, 45, 60, 80])
_CONTEXT_FRAMES = CLIP_FRAMES // 2
_MIN_POWER = 1e-9
_MAX_LOG_ODDS = 5
_CHUNK_FRAMES = 4096
_NORMALIZATION_FRAMES = 6000
#: The log odds from which an episode's clips count as misaligned, and as aligned.
_MISALIGNED_LOG_ODDS, _ALIGNED_LOG_ODDS = 7, 5
#: The odds of being aligned that a clip of a misaligned episode needs to be kept.
_MIN_ODDS_TO_KEEP = 20
_MIN_EVIDENCE = 0.6


def compute_frame_power(samples: np.ndarray) -> np.ndarray:
    """Return the variance of each whole frame, with samples scaled to between -1 and 1."""
    length = len(samples) // FRAME_SAMPLES * FRAME_SAMPLES
    frames = samples[:length].reshape(-1, FRAME_SAMPLES).astype(np.float32)
    mean = np.einsum("ij->i", frames) / FRAME_SAMPLES
    power = np.maximum(np.einsum("ij,ij->i", frames, frames) / FRAME_SAMPLES - mean**2, 0)
    return power / 32768**2 if samples.dtype == np.int16 else power


def compute_features(power: np.ndarray) -> np.ndarray:
    """Return the network's input, (features, ..., frames), without the context at each end."""
    count = power.shape[-1] - 2 * _CONTEXT_FRAMES
    sums = np.cumsum(np.log10(power + _MIN_POWER), axis=-1, dtype=np.float64).astype(np.float32)
    ends = np.stack([sums[..., _CONTEXT_FRAMES + bound - 1 :][..., :count] for bound in _WINDOWS])
    levels = np.diff(ends, axis=0)
    levels /= np.diff(_WINDOWS).astype(np.float32).reshape(-1, *[1] * power.ndim)
    mean = levels.mean(axis=0)
    levels -= mean
    deviation = np.sqrt(np.einsum("i...,i...->...", levels, levels) / len(levels))
    energy = np.cumsum(power, axis=-1, dtype=np.float64)
    context = np.log10((energy[..., CLIP_FRAMES:] - energy[..., :count]) / CLIP_FRAMES + _MIN_POWER)
    levels /= deviation + 0.3
    return np.concatenate([levels, [np.log(deviation + 0.1), mean - context]], dtype=np.float32)


def pad_circularly(power: np.ndarray) -> np.ndarray:
    """Pad clips' frame power, (clips, CLIP_FRAMES), with their own ends as context."""
    return np.pad(power, [(0, 0), (_CONTEXT_FRAMES, _CONTEXT_FRAMES)], "wrap")


def compute_start_odds(power: np.ndarray) -> np.ndarray:
    """Return, for each frame of a recording, the odds that a clip starts there and not nearby."""
    padded = np.pad(power, (_CONTEXT_FRAMES, _CONTEXT_FRAMES + CLIP_FRAMES), "edge")
    chunks = (
        padded[start : start + _CHUNK_FRAMES + 2 * _CONTEXT_FRAMES]
        for start in range(0, len(power) + CLIP_FRAMES, _CHUNK_FRAMES)
    )
    edges = np.hstack([*map(_compute_edge_odds, chunks)])
    odds = sum(edge[frame:][: len(power)] for edge, frame in zip(edges, EDGE_FRAMES, strict=True))
    # The odds average about 1 in every minute, so that frequent pauses alone fit no offsets.
    sums = np.pad(odds, _NORMALIZATION_FRAMES // 2, "reflect").cumsum(dtype=np.float64)
    local_mean = (sums[_NORMALIZATION_FRAMES:] - sums[: len(power)]) / _NORMALIZATION_FRAMES
    return odds / (local_mean + 0.02)


def compute_clip_power(samples: np.ndarray) -> np.ndarray | None:
    """Return the power of a cut clip's `CLIP_FRAMES` frames, or None if it is not about 3 s."""
    extra_frames = len(samples) // FRAME_SAMPLES - CLIP_FRAMES
    if not -1 <= extra_frames <= 30:
        return None
    # A codec puts part of its padding at the start.
    skipped_frames = min(max(extra_frames, 0) // 2, TOLERANCE_FRAMES - 1)
    return np.resize(compute_frame_power(samples)[skipped_frames:], CLIP_FRAMES)


def compute_clip_evidence(power: np.ndarray) -> np.ndarray:
    """Return the log odds that each clip of `power`, (clips, CLIP_FRAMES), is aligned."""
    edges = _compute_edge_odds(pad_circularly(power))
    at_expected_frames = sum(
        edge[:, frame - TOLERANCE_FRAMES - 1 : frame + TOLERANCE_FRAMES + 2].mean(axis=1)
        for edge, frame in zip(edges, EDGE_FRAMES, strict=True)
    )
    # The expected frames are compared with the clip's others, so a clip without pauses gives 0.
    smoothing = 0.1
    odds = (at_expected_frames + smoothing) / (edges.sum(axis=0).mean(axis=1) + smoothing)
    evidence = np.log(1 - DETECTABLE_SHARE + DETECTABLE_SHARE * odds)
    # The weak evidence of hundreds of noisy clips must not add up to a decision.
    return np.where(np.abs(evidence) < _MIN_EVIDENCE, 0, evidence)


def classify_clips(evidence: np.ndarray) -> np.ndarray:
    """Classify an episode's clips, in time order: 1 is aligned, -1 misaligned and 0 undecided."""
    count = len(evidence)
    # An edit misaligns a run of clips, so no clip is rejected unless some run is clearly wrong.
    negative_sums = np.append(0, -evidence.cumsum(dtype=np.float64))
    # A run that starts or ends inside the episode could have done so at any clip.
    penalty = np.log(count + 1) * (np.arange(count + 1) % max(count, 1) > 0)
    worst_run = (negative_sums - penalty - np.minimum.accumulate(negative_sums + penalty)).max()
    if worst_run < _MISALIGNED_LOG_ODDS:
        return np.full(count, int(evidence.sum() >= _ALIGNED_LOG_ODDS))
    ratios = np.exp(evidence)
    odds = _compute_forward_odds(ratios) * ratios * _compute_forward_odds(ratios[::-1])[::-1]
    return np.where(odds >= _MIN_ODDS_TO_KEEP, 1, -1)


def _compute_forward_odds(ratios: np.ndarray) -> np.ndarray:
    """Return each clip's odds of being aligned, given the earlier clips, in a two-state HMM."""
    transition, odds = 0.5 / len(ratios), [1.0]
    for ratio in ratios[:-1].tolist():
        last = odds[-1] * ratio
        odds.append((last * (1 - transition) + transition) / (last * transition + 1 - transition))
    return np.array(odds)


def _compute_edge_odds(power: np.ndarray) -> np.ndarray:
    """Return the odds that speech starts at a frame, and that it stops, as (2, ..., frames)."""
    inputs = compute_features(power)
    first, second = _load_layers()
    hidden = first[:, :-1] @ inputs.reshape(len(inputs), -1)
    hidden += first[:, -1:]
    scores = second[:, :-1] @ np.maximum(hidden, 0, out=hidden) + second[:, -1:]
    return np.exp(np.minimum(scores, _MAX_LOG_ODDS)).reshape(2, *inputs.shape[1:])


@cache
def _load_layers() -> list[np.ndarray]:
    """Return each layer's weights, with the biases as the last column."""
    layers = json.loads(NETWORK_PATH.read_bytes())["layers"]
    return [np.array(layer, np.float32) for layer in layers]
