"""The trained part of the detector: a small temporal network on projected frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from sep28k.features import RECURRENCE_SIZE

WIDTH = 96
_DILATIONS = (1, 2, 4)
_CONTENT_DROPOUT, _DROPOUT = 0.3, 0.1
#: Starts every output near a typical share of votes.
_LOGIT_OFFSET = -1.5


class Head(nn.Module):
    """Dilated convolutions and an LSTM score each frame, and a clip pools its frames' scores.

    The pooling adds a soft maximum, for brief events, to a mean, for evidence that is spread over
    the clip. Padding has no effect on the result.
    """

    def __init__(
        self, input_size: int, output_size: int, seed: int, width: int = WIDTH, *, lstm: bool = True
    ) -> None:
        super().__init__()
        # Torch's own initialisation would draw from a generator that all threads share.
        with torch.device("meta"):
            self.content = nn.Linear(input_size - RECURRENCE_SIZE, width)
            self.recurrence = nn.Linear(RECURRENCE_SIZE, width)
            self.convolutions = nn.ModuleList(nn.Linear(3 * width, width) for _ in _DILATIONS)
            self.lstm = (
                nn.LSTM(width, width // 2, batch_first=True, bidirectional=True) if lstm else None
            )
            self.scores = nn.Linear(width, 2 * output_size)
        self.generator = torch.Generator().manual_seed(seed)
        for layer in self.to_empty(device="cpu").modules():
            for parameter in layer.parameters(recurse=False):
                bound = getattr(layer, "in_features", width // 2) ** -0.5
                nn.init.uniform_(parameter, -bound, bound, self.generator)

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor], input_size: int) -> Head:
        """Build a head of the shape of `state`. Format 1's heads are narrower and have no LSTM."""
        output_size, width = len(state["scores.bias"]) // 2, len(state["content.bias"])
        head = cls(input_size, output_size, 0, width, lstm="lstm.bias_hh_l0" in state)
        head.load_state_dict(state)
        return head.eval()

    def forward(self, clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return (clips, outputs) logits, and each frame's log weight in the soft maximum."""
        frames = pad_sequence(list(clips), batch_first=True).to(self.scores.weight.device)
        lengths = torch.tensor([len(clip) for clip in clips])
        is_frame = (torch.arange(frames.shape[1]) < lengths[:, None])[:, :, None].to(frames.device)
        content, recurrence = frames[..., :-RECURRENCE_SIZE], frames[..., -RECURRENCE_SIZE:]
        x = self.content(self._drop_channels(content, _CONTENT_DROPOUT))
        x = (x + self.recurrence(recurrence)).relu()
        mask = is_frame.to(x.dtype)
        for convolution, step in zip(self.convolutions, _DILATIONS, strict=True):
            y = functional.pad(self._drop_channels(x, _DROPOUT) * mask, (0, 0, step, step))
            taps = torch.cat([y[:, : -2 * step], y[:, step:-step], y[:, 2 * step :]], dim=2)
            x = x + convolution(taps).relu()
        if self.lstm is not None and lengths.min() == lengths.max():  # Packing is much slower.
            x = x + self.lstm(x)[0]
        elif self.lstm is not None:
            packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            x = x + pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]
        peaks, levels = self.scores(self._drop_channels(x, _DROPOUT)).float().chunk(2, dim=2)
        peaks, counts = peaks.masked_fill(~is_frame, -torch.inf), is_frame.sum(1)
        soft_maximum = peaks.logsumexp(1)
        logits = soft_maximum - counts.log() + (levels * is_frame).sum(1) / counts + _LOGIT_OFFSET
        return logits, peaks - soft_maximum[:, None]

    def _drop_channels(self, x: Tensor, share: float) -> Tensor:
        """Apply dropout to whole channels, since neighbouring frames are nearly equal."""
        if not self.training:
            return x
        is_kept = torch.rand(len(x), 1, x.shape[2], generator=self.generator) > share
        return x * (is_kept / (1 - share)).to(x)


@dataclass(frozen=True)
class Ensemble:
    """Heads on the mean of each `stride` frames. The first `locator_count` also locate events."""

    heads: Sequence[Head]
    stride: int
    locator_count: int

    def __post_init__(self) -> None:
        if self.stride not in (1, 2) or not 1 <= self.locator_count <= len(self.heads):
            raise ValueError("stride must be 1 or 2, and locator_count from 1 to len(heads)")

    def __call__(self, clips: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the mean logits, and each clip's log weights at the clip's own frame rate."""
        with torch.no_grad():
            pooled = [self._pool_frames(clip) for clip in clips]
            outputs = zip(*(head(pooled) for head in self.heads), strict=True)
            logits, log_weights = map(torch.stack, outputs)
            repeated = log_weights[: self.locator_count].mean(0).repeat_interleave(self.stride, 1)
            pairs = zip(repeated, clips, strict=True)
            return logits.mean(0), [weights[: len(clip)].log_softmax(0) for weights, clip in pairs]

    def _pool_frames(self, clip: Tensor) -> Tensor:
        """Average each `stride` consecutive frames. The last is repeated to fill its group."""
        padded = torch.cat([clip, clip[-1:].expand(-len(clip) % self.stride, -1)]).float()
        return padded.unflatten(0, (-1, self.stride)).mean(1)
