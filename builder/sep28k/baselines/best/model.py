"""The `Model` that trains our detector. Importing it does not import torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from sep28k.baselines.features import BaseModel, EncodedFeatures
from sep28k.baselines.model import Abilities, Training
from sep28k.baselines.saved import SavedModel
from sep28k.encoders import Encoder, LayerEncoder, require_modules
from sep28k.errors import InputError
from sep28k.features import FeatureCache, FrameEncoder, fill
lazy from sep28k.baselines.best.detector import BestDetector
lazy from sep28k.baselines.best.training import train_detector


@dataclass(frozen=True)
class CachedFrames:
    """The frames of the clips in `audio`: indexed like an array, but read from the cache lazily."""

    key: str
    audio: pd.DataFrame

    def __len__(self) -> int:
        return len(self.audio)

    def __getitem__(self, rows: np.ndarray) -> CachedFrames:
        return CachedFrames(self.key, self.audio.iloc[rows])

    def __iter__(self) -> Iterator[np.ndarray]:
        return FeatureCache(self.key).read(self.audio["digest"])


@dataclass(frozen=True)
class Best(BaseModel):
    """An ensemble of small temporal networks on the frames of a frozen encoder."""

    name = "best"
    can = Abilities(save=True, encoder="whisper")

    def __post_init__(self) -> None:
        _create_frame_encoder(cast(EncodedFeatures, self.source).encoder)

    @property
    def encoder(self) -> FrameEncoder:
        """The encoder of the model's input frames."""
        return _create_frame_encoder(cast(EncodedFeatures, self.source).encoder)

    def features(self, usable: pd.DataFrame) -> Any:
        """Encode the clips, and return `CachedFrames` in place of an array of several gigabytes."""
        fill(usable, self.encoder)
        return CachedFrames(self.encoder.key, usable[["path", "digest"]])

    def fit(self, training: Training) -> BestDetector:
        """Train on one fold."""
        return train_detector(self.encoder, training)

    @staticmethod
    def restore(saved: SavedModel, encoder: Encoder) -> BestDetector:
        """Rebuild a saved detector, or raise `InputError` if it was trained on another encoder."""
        frame_encoder = _create_frame_encoder(encoder)
        origin, digest = saved.metadata["encoder"], saved.metadata["encoder_digest"]
        if frame_encoder.source.weights.digest != digest:
            raise InputError(
                f"{saved.path}: trained on {origin} (content {digest}), not on "
                f"{encoder.description}. Give that encoder with --{saved.encoder_name}."
            )
        if (padding := saved.metadata.get("padding", True)) != getattr(encoder, "padding", True):
            raise InputError(
                f"{saved.path}: trained on Whisper(padding={padding}). In Python, give that to "
                "sep28k.baselines.load_detector(path, encoder)."
            )
        return BestDetector.from_saved(saved, frame_encoder)


def _create_frame_encoder(encoder: Encoder) -> FrameEncoder:
    """Wrap `encoder`, or raise an error if it has no frames or torch is missing."""
    if not isinstance(encoder, LayerEncoder):
        raise InputError(
            f"The best model needs frames, which whisper and w2v2 give; {encoder.name} has none."
        )
    require_modules("torch")
    return FrameEncoder(encoder)
