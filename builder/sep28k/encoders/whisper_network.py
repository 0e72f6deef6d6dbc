"""The forward pass of Whisper's encoder on our layers.

Only the operands of matrix products are rounded. The spectrogram, the residual stream and the
norms stay in fp32.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from sep28k.corpus import SAMPLE_RATE
from sep28k.encoders.layers import (
    Conv,
    Dense,
    Int8Dense,
    Layer,
    StateDict,
    compute_attention,
    get_float_dtype,
    get_weight_and_bias,
)
from sep28k.encoders.whisper_padding import PaddingSummary, summarize_padding, synthesize_speech

_FFT_SIZE, _HOP_LENGTH = 400, 160
_SAMPLES_PER_FRAME = 2 * _HOP_LENGTH
#: Each clip is scaled to this RMS, so that the gain of a recording has no effect.
_TARGET_RMS = 0.05


def read_encoder_state(paths: Iterable[Path], device: str) -> StateDict:
    """Read the encoder's tensors as fp32, ignoring any head or decoder that was saved with them."""
    state: dict[str, Tensor] = {}
    for path in paths:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                names = file.keys()
                state |= {name: file.get_tensor(name) for name in names if "decoder." not in name}
        elif path.suffix == ".bin":
            state |= torch.load(path, map_location="cpu", weights_only=True)
    return {
        name.rpartition("encoder.")[2]: tensor.to(device, torch.float32)
        for name, tensor in state.items()
        if "decoder." not in name
    }


class WhisperNetwork:
    """Maps (clips, samples) and a depth to (clips, layers, frames, channels) in fp32."""

    def __init__(
        self, state: StateDict, config: Mapping[str, Any], arithmetic: str, padding: bool
    ) -> None:
        if config.get("activation_function", "gelu") != "gelu":
            raise ValueError("its activation is not GELU")
        dtype, head_count = get_float_dtype(arithmetic), config["encoder_attention_heads"]
        self.positions = state["embed_positions.weight"].clone()
        self.window = torch.hann_window(_FFT_SIZE).to(self.positions)
        self.mel_filters = self.positions.new_tensor(_build_mel_filters(config["num_mel_bins"]))
        self.convs = [
            Conv(*get_weight_and_bias(state, f"conv{n}"), dtype, "gelu", stride=n, padding=1)
            for n in (1, 2)
        ]
        self.blocks = [
            _PreNormBlock(state, f"layers.{index}", head_count, arithmetic)
            for index in range(config["encoder_layers"])
        ]
        # A tenth of the positions is 3 s, the length of the corpus's clips.
        speech_frame_count = len(self.positions) // 10
        self.padding_frame_count = len(self.positions) - speech_frame_count
        if padding:
            speech = synthesize_speech(speech_frame_count * _SAMPLES_PER_FRAME).to(self.positions)
            widths = (0, self.padding_frame_count * _SAMPLES_PER_FRAME)
            x = self._embed_audio(functional.pad(_normalize_level(speech[None]), widths))
            for block in self.blocks:
                x = block.fit_padding(x, speech_frame_count)

    def __call__(self, waves: Tensor, depth: int | None = None) -> Tensor:
        """Run the first `depth` layers, or all of them."""
        frame_count = math.ceil(waves.shape[1] / _SAMPLES_PER_FRAME)
        if (chunk_count := math.ceil(frame_count / len(self.positions))) > 1:
            chunk_size = math.ceil(frame_count / chunk_count) * _SAMPLES_PER_FRAME
            return torch.cat([self(chunk, depth) for chunk in waves.split(chunk_size, 1)], dim=2)
        x = self._embed_audio(_normalize_level(waves))
        padding_ratio = (len(self.positions) - x.shape[1]) / self.padding_frame_count
        standardized, outputs = _standardize_frames(x), []
        for block in self.blocks[:depth]:
            x = block(x, standardized, padding_ratio)
            outputs.append(standardized := _standardize_frames(x))
        return torch.stack(outputs, dim=1)

    def _embed_audio(self, waves: Tensor) -> Tensor:
        spectra = torch.stft(waves, _FFT_SIZE, _HOP_LENGTH, window=self.window, return_complex=True)
        power = (spectra.real.square() + spectra.imag.square()).mT[:, :-1]
        x = (power @ self.mel_filters).clamp_(min=1e-10).log10_()
        x = x.clamp_(min=x.amax((1, 2), keepdim=True) - 8).add_(4).div_(4)
        for conv in self.convs:
            x = conv(x)
        return self.positions[: x.shape[1]] + x


class _PreNormBlock:
    """One transformer layer. Each norm's gain and bias are folded into the product after it.

    Only the feed-forward part, which is two thirds of the work, runs in int8. Quantising the
    attention too would take the centred cosine similarity to fp32 below 0.995.
    """

    def __init__(self, state: StateDict, name: str, head_count: int, arithmetic: str) -> None:
        def get_parameters(module: str) -> tuple[Tensor, Tensor]:
            return get_weight_and_bias(state, f"{name}.{module}")

        def fold_norm(weight: Tensor, bias: Tensor, norm: str) -> tuple[Tensor, Tensor]:
            gain, shift = get_parameters(norm)
            return weight * gain, bias + weight @ shift

        self.head_count, dtype = head_count, get_float_dtype(arithmetic)
        weight, bias = get_parameters("self_attn.q_proj")
        scale = (len(bias) // head_count) ** -0.5
        query = weight * scale, bias * scale
        key = state[f"{name}.self_attn.k_proj.weight"], torch.zeros_like(bias)
        weight, bias = map(
            torch.cat, zip(query, key, get_parameters("self_attn.v_proj"), strict=True)
        )
        self.qkv = Dense(*fold_norm(weight, bias, "self_attn_layer_norm"), dtype)
        self.attention_output = Dense(*get_parameters("self_attn.out_proj"), dtype)
        build_dense: Callable[..., Layer] = partial(Dense, dtype=dtype)
        if arithmetic.startswith("int8"):
            build_dense = partial(Int8Dense, bits=7)
        self.up = build_dense(
            *fold_norm(*get_parameters("fc1"), "final_layer_norm"), activation="gelu"
        )
        self.down = build_dense(*get_parameters("fc2"))
        self.padding: PaddingSummary | None = None

    def __call__(self, x: Tensor, standardized: Tensor, padding_ratio: float = 0) -> Tensor:
        """`padding_ratio` is this clip's padding length, relative to that of the summary."""
        (queries, keys, values), bias = self.qkv(standardized).chunk(3, dim=2), None
        if self.padding and padding_ratio:
            keys = torch.cat([keys, self.padding.keys.expand(len(x), -1, -1)], dim=1)
            values = torch.cat([values, self.padding.values.expand(len(x), -1, -1)], dim=1)
            bias = self.padding.bias + math.log(padding_ratio)
        x += self.attention_output(compute_attention(self.head_count, queries, keys, values, bias))
        return x.add_(self.down(self.up(_standardize_frames(x))))

    def fit_padding(self, x: Tensor, speech_frame_count: int) -> Tensor:
        """Run on one padded clip, and store the summary of the frames that follow its speech."""
        queries, keys, values = self.qkv(standardized := _standardize_frames(x))[0].chunk(3, dim=1)
        speech, padding = slice(speech_frame_count), slice(speech_frame_count, None)
        self.padding = summarize_padding(
            self.head_count, queries[speech], keys[padding], values[padding]
        )
        return self(x, standardized)


def _normalize_level(waves: Tensor) -> Tensor:
    return waves * (_TARGET_RMS / waves.std(1, correction=0, keepdim=True).clamp(min=1e-7))


def _standardize_frames(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


def _build_mel_filters(band_count: int) -> np.ndarray:
    """Return (bins, bands): triangles of equal area on Slaney's mel scale."""
    log_step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(SAMPLE_RATE / 2000) / log_step, band_count + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))
    bins_hz = np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE)
    filters = [np.interp(bins_hz, edges_hz[i : i + 3], [0, 1, 0]) for i in range(band_count)]
    return np.stack(filters, axis=1) * 2 / (edges_hz[2:] - edges_hz[:-2])
