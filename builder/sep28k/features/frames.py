"""The detector's input: 25 frames a second, each with content and recurrence features.

Content features are the means of a few groups of layers. Recurrence features measure how much a
frame resembles later frames, which characterises repetitions and prolongations and is lost in a
mean over time. Nothing here is trained, so one cached copy serves every fold.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
lazy import torch
lazy from torch.nn import functional

from sep28k.encoders import LayerEncoder, TransformerEncoder, W2v2, limit_to_one_thread

FRAME_RATE = 25
#: These are in frames of 40 ms. Short lags detect sustained sounds. The lag bands range from a
#: repeated sound to a word repeated after a pause. A span is the duration of a match.
_SHORT_LAGS = (1, 2, 4, 8)
_LAG_BAND_EDGES = (2, 4, 7, 11, 17, 26, 45)
_SPANS = (1, 3, 7)
#: The number of recurrence features, on three groups of layers, at the end of each frame.
RECURRENCE_SIZE = 3 * (len(_SHORT_LAGS) + len(_SPANS) * (len(_LAG_BAND_EDGES) - 1))


@dataclass(frozen=True)
class _LayerGroups:
    """Layer numbers from 1 to 12, which are scaled to other depths. Saved models depend on them."""

    version: int
    content: tuple[tuple[int, ...], ...]
    recurrence: tuple[tuple[int, ...], ...]


#: The last layers of an encoder that was trained with CTC keep little more than the characters.
_MIDDLE_LAYERS = _LayerGroups(1, ((4, 5, 6, 7, 8, 9, 10),), ((3, 4, 5), (6, 7, 8), (9, 10)))
#: If a decoder produces the text, the last layers carry the most evidence of dysfluencies.
_UPPER_LAYERS = _LayerGroups(3, ((6, 8), (12,)), ((4, 6), (8, 10), (12,)))


class FrameEncoder:
    """An `Encoder` whose output is (frames, content size + `RECURRENCE_SIZE`) in float16."""

    name = "frames"

    def __init__(self, source: LayerEncoder) -> None:
        self.source = source
        self._groups = _MIDDLE_LAYERS if isinstance(source, W2v2) else _UPPER_LAYERS
        self.key = f"frames-v{self._groups.version}-{source.key}"
        self.description = source.description
        self.batch_seconds = getattr(source, "batch_seconds", 0)

    def encode(self, wave: np.ndarray) -> np.ndarray:
        """Encode the mono 16 kHz samples of one clip."""
        return self.encode_batch(wave[None])[0]

    def encode_batch(self, waves: np.ndarray) -> np.ndarray:
        """Encode (clips, samples), running only the layers that the frames need."""
        last_layer = max(map(max, self._groups.content + self._groups.recurrence))
        depth = self._get_layer_index(last_layer) + 1
        with limit_to_one_thread():
            return self.compute_frames(self._compute_layers(waves, depth))

    def encode_with_means(self, waves: np.ndarray) -> dict[str, np.ndarray]:
        """Return the source's output and the frames by cache key, from one forward pass."""
        with limit_to_one_thread():
            layers = self._compute_layers(waves, None)
            means = layers.mean(2).cpu().numpy()
            return {self.source.key: means, self.key: self.compute_frames(layers)}

    def compute_frames(self, layers: torch.Tensor) -> np.ndarray:
        """Reduce the source's (clips, layers, frames, channels) to this encoder's output."""
        if layers.shape[2] % 2:
            layers = torch.cat([layers, layers[:, :, -1:]], dim=2)

        def average_layers(numbers: tuple[int, ...]) -> torch.Tensor:
            first, *others = (layers[:, self._get_layer_index(number)] for number in numbers)
            total = sum(others, first)
            return (total[:, ::2] + total[:, 1::2]) / (2 * len(numbers))

        features = [average_layers(group) for group in self._groups.content]
        features += [compute_recurrence(average_layers(group)) for group in self._groups.recurrence]
        return torch.cat(features, dim=2).half().cpu().numpy()

    def _compute_layers(self, waves: np.ndarray, depth: int | None) -> torch.Tensor:
        if isinstance(self.source, TransformerEncoder):
            return self.source.run_network(waves, depth)
        return torch.from_numpy(np.stack([self.source.frames(wave, depth) for wave in waves]))

    def _get_layer_index(self, number: int) -> int:
        return (number * self.source.layer_count - 1) // 12


def compute_recurrence(frames: torch.Tensor) -> torch.Tensor:
    """Return each frame's similarity at short lags, and its best return for each span and band."""
    # Standardising within the clip removes the speaker and the room.
    frames = frames - frames.mean(1, keepdim=True)
    frames = frames / (frames.square().mean(1, keepdim=True).sqrt() + 1e-5)
    frames = functional.normalize(frames, dim=2, eps=1e-9)
    lag_count = _LAG_BAND_EDGES[-1]
    cosines = functional.pad(frames @ frames.mT, (0, lag_count))
    by_lag = cosines.unfold(2, lag_count, 1).diagonal(dim1=1, dim2=2)  # (clips, lags, frames)
    # A return is the similarity at a lag minus the minimum over all shorter lags. So a sound that
    # recurs counts, and a sound or silence that merely continues does not.
    returns = (by_lag - by_lag.cummin(1).values.relu()).relu()
    features = [by_lag[:, lag] for lag in _SHORT_LAGS]
    for span in _SPANS:
        smoothed = functional.pad(returns, (span // 2, span // 2)).unfold(2, span, 1).mean(3)
        features += [smoothed[:, low:high].amax(1) for low, high in pairwise(_LAG_BAND_EDGES)]
    return torch.stack(features, dim=2)
