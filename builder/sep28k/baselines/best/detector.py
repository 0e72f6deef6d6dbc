"""A trained detector, and its representation in a file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from sep28k.baselines.best.events import compute_frame_scores
from sep28k.baselines.best.head import Ensemble, Head
from sep28k.baselines.best.projection import Projection, round_to_half
from sep28k.baselines.saved import BaseDetector, SavedModel
from sep28k.encoders import limit_to_one_thread
from sep28k.features import FrameEncoder
from sep28k.io import map_in_threads

BATCH_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class BestDetector(BaseDetector):
    """An `ensemble` of heads on the projected frames of `encoder`."""

    encoder: FrameEncoder
    projection: Projection
    ensemble: Ensemble
    extent_thresholds: np.ndarray | None = None

    def predict(self, features: Iterable[np.ndarray]) -> np.ndarray:
        """Return the probability that a rater votes for each class, as (clips, classes)."""
        outputs = map_in_threads(self.score_frames, batched(features, BATCH_SIZE, strict=False))
        empty = np.empty((0, len(self.task.classes)))
        return np.concatenate([empty, *(probabilities for probabilities, _ in outputs)])

    def score_frames(self, clips: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the probabilities and the frame scores of a few clips, on the calling thread."""
        with limit_to_one_thread():
            logits, log_weights = self.ensemble([self.projection(clip) for clip in clips])
        # The outputs after the classes are auxiliary.
        class_count = len(self.task.classes)
        probabilities = self.calibration(logits[:, :class_count].numpy())
        return probabilities, [
            compute_frame_scores(row, weights[:, :class_count].numpy(), self.task)
            for row, weights in zip(probabilities, log_weights, strict=True)
        ]

    def to_saved(self) -> SavedModel:
        """Return everything but the encoder, which is identified by its origin and content."""
        tensors = torch.nn.ModuleList(self.ensemble.heads).state_dict(prefix="heads.")
        tensors |= {f"projection.{name}": value for name, value in vars(self.projection).items()}
        arrays = {
            name: (tensor.half() if tensor.equal(round_to_half(tensor)) else tensor).numpy()
            for name, tensor in tensors.items()
        }
        if self.extent_thresholds is not None:
            arrays["extent_thresholds"] = self.extent_thresholds
        source = self.encoder.source
        metadata = {
            "heads": len(self.ensemble.heads),
            "stride": self.ensemble.stride,
            "locators": self.ensemble.locator_count,
            "encoder": source.weights.origin,
            "encoder_digest": source.weights.digest,
            "padding": getattr(source, "padding", True),
        }
        return SavedModel("best", self.task, source.name, metadata, arrays)

    @classmethod
    def from_saved(cls, saved: SavedModel, encoder: FrameEncoder) -> BestDetector:
        """Rebuild the detector. Files of release 1.1.0 and before have no stride and no extents."""

        def select_tensors(prefix: str) -> dict[str, torch.Tensor]:
            return {
                name.removeprefix(prefix): torch.tensor(array).float()
                for name, array in saved.arrays.items()
                if name.startswith(prefix)
            }

        projection = Projection(**select_tensors("projection."))
        heads = [
            Head.from_state(select_tensors(f"heads.{index}."), len(projection.bias))
            for index in range(max(saved.metadata["heads"], 1))
        ]
        metadata = {"stride": 1, "locators": len(heads), **saved.metadata}
        extents = saved.arrays.get("extent_thresholds")
        return cls(
            encoder=encoder,
            projection=projection,
            ensemble=Ensemble(heads, metadata["stride"], metadata["locators"]),
            extent_thresholds=None if extents is None else extents.reshape(2),
            **saved.get_detector_fields(),
        )
