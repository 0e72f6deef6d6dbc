"""The linear map from an encoder's frames to the inputs of a head."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor
from torch.nn import functional
lazy from sklearn.decomposition import PCA

from sep28k.features import RECURRENCE_SIZE

COMPONENT_COUNT = 256


@dataclass(frozen=True)
class Projection:
    """Principal components of the content features, followed by the standardised recurrence."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def fit(cls, clips: Iterable[np.ndarray]) -> Projection:
        """Fit the map to the frames of `clips`."""
        frames = np.concatenate(list(clips), dtype=np.float32)
        content, recurrence = np.split(frames, [-RECURRENCE_SIZE], axis=1)
        pca = PCA(min(COMPONENT_COUNT, *content.shape), svd_solver="covariance_eigh").fit(content)
        # All components share one scale: whitening them scored lower.
        axes = pca.components_ / max(pca.explained_variance_.mean(), 1e-8) ** 0.5
        scales = np.diag(1 / recurrence.std(axis=0).clip(min=1e-3))
        weight = round_to_half(torch.tensor(block_diag(axes, scales)))
        return cls(weight, -weight @ torch.tensor(frames.mean(axis=0)))

    def __call__(self, clip: np.ndarray) -> Tensor:
        """Project the frames of one clip."""
        return functional.linear(torch.tensor(clip).float(), self.weight, self.bias)


def round_to_half(weights: Tensor) -> Tensor:
    """Round to values that float16 holds exactly, which halves a saved detector's size."""
    return weights.half().float()
