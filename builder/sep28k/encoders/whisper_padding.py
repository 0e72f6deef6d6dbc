"""A fixed summary of the silence with which Whisper's input is padded to 30 s.

Whisper was trained with that padding, and its attention depends on it. Encoding it would cost ten
times as much as a clip of 3 s. But its keys and values are nearly the same after any speech, so
they are computed once, after synthetic speech, and clustered into a few for each head.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sep28k.corpus import SAMPLE_RATE
from sep28k.encoders.layers import split_heads

#: Larger values do not bring the result closer to that of the real padding.
_CLUSTER_COUNT, _ITERATION_COUNT = 18, 8


class PaddingSummary(NamedTuple):
    """One layer's keys and values, (clusters, channels), and logit bias, (heads, clusters)."""

    keys: Tensor
    values: Tensor
    bias: Tensor


def summarize_padding(
    head_count: int, queries: Tensor, keys: Tensor, values: Tensor
) -> PaddingSummary:
    """Merge keys with similar logits. A cluster gets as much attention as its members did."""
    dtype = keys.dtype
    queries, keys, values = (split_heads(x.float(), head_count) for x in (queries, keys, values))
    logits = queries @ keys.mT
    attention, profiles = logits.softmax(2).mean(1) + 1e-12, (logits - logits.mean(1, True)).mT
    # k-means, weighted by attention, and initialised with contiguous ranges of equal weight.
    cumulative = attention.sqrt().cumsum(1)
    clusters = (
        (cumulative / cumulative[:, -1:] * _CLUSTER_COUNT).long().clamp(max=_CLUSTER_COUNT - 1)
    )
    for _ in range(_ITERATION_COUNT):
        members = functional.one_hot(clusters, _CLUSTER_COUNT).mT * attention[:, None]
        shares = functional.normalize(members, p=1, dim=2, eps=1e-30)
        clusters = torch.cdist(profiles, shares @ profiles).argmin(2)
    keys, values = shares @ keys, shares @ values
    unbiased = (queries @ keys.mT - logits.logsumexp(2, True)).logsumexp(1)
    bias = (members.sum(2) * queries.shape[1]).log() - unbiased
    keys, values = (x.transpose(0, 1).flatten(1).to(dtype) for x in (keys, values))
    return PaddingSummary(keys, values, bias)


def synthesize_speech(sample_count: int) -> Tensor:
    """Generate deterministic syllables from three moving formants and a fricative noise."""
    indices = torch.arange(sample_count, dtype=torch.float64)
    angle = 2 * math.pi * indices / SAMPLE_RATE
    pitch, harmonics = 130 + 25 * (0.7 * angle).sin(), torch.arange(1, 31)[:, None]
    formants = (550 + 250 * (1.9 * angle).sin(), 1_500 + 600 * (2.7 * angle).sin(), 2_700)
    gains = sum(1 / (1 + ((harmonics * pitch - formant) / 80) ** 2) for formant in formants)
    phase = 2 * math.pi * pitch.cumsum(0) / SAMPLE_RATE
    voicing = (gains / harmonics * (harmonics * phase).sin()).sum(0)
    noise = (indices**3 * 1e-4 % 6.283).sin()
    envelope = ((3.7 * angle).sin() + (0.9 * angle).sin() + 0.7).clamp(min=0)
    return (voicing * envelope + noise * (0.002 + 0.03 * (1.3 * angle).sin() ** 16)).float()
