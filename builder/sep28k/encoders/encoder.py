"""The interfaces that an encoder implements."""

from typing import Protocol, runtime_checkable

lazy import numpy as np

from sep28k.errors import InputError
lazy from sep28k.encoders.weights import Weights

PRECISIONS = ("auto", "fp32", "bf16", "int8")


class InvalidAudioError(InputError):
    """An encoder cannot process these samples. The caller adds the file name to the message."""


class Encoder(Protocol):
    """A feature extractor. Any object with these four members is an encoder."""

    @property
    def name(self) -> str:
        """A short name that is valid in a file name."""

    @property
    def key(self) -> str:
        """The cache key. It must change whenever the output of `encode` would change."""

    @property
    def description(self) -> str:
        """A description of the model for results, without local paths."""

    def encode(self, wave: np.ndarray) -> np.ndarray:
        """Encode the mono 16 kHz float32 samples in `wave`. It must be thread-safe."""


@runtime_checkable
class LayerEncoder(Encoder, Protocol):
    """An encoder that also returns each layer's frames. `encode` is their mean over time."""

    @property
    def weights(self) -> Weights:
        """The weights' `origin`, for people, and their content `digest`."""

    @property
    def layer_count(self) -> int:
        """The number of layers."""

    def frames(self, wave: np.ndarray, depth: int | None = None) -> np.ndarray:
        """Return (layers, frames, channels) of the first `depth` layers, at 50 frames a second."""
