"""The forward pass of wav2vec2-base on our layers. Other architectures run in Transformers.

In bf16, only the operands of matrix products are rounded. The residual stream and the norms stay
in fp32, and `_InputConv` and `_PostNormBlock` avoid the two places where bf16 is too coarse.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
lazy from transformers import AutoModel

from sep28k.encoders.hardware import cpu_supports
from sep28k.encoders.layers import (
    Conv,
    Dense,
    Layer,
    StateDict,
    compute_attention,
    get_float_dtype,
    get_weight_and_bias,
)
from sep28k.errors import InputError, format_truncated_list

type Config = Mapping[str, Any]
type Network = Callable[[Tensor, int | None], Tensor]

#: The frames that one Fourier transform yields. A clip of 3 s has 149.
_FFT_BLOCK_FRAMES = 160
_BASE_ARCHITECTURE = {
    "model_type": "wav2vec2",
    "feat_extract_norm": "group",
    "feat_extract_activation": "gelu",
    "hidden_act": "gelu",
    "conv_bias": False,
    "do_stable_layer_norm": False,
}


def load_w2v2_network(
    directory: Path, config: Config, precision: str, device: str
) -> Callable[..., Tensor]:
    """Return a function from (clips, samples) and a depth to (clips, layers, frames, channels)."""
    network: Network
    path, dtype = directory / "model.safetensors", get_float_dtype(precision)
    if _BASE_ARCHITECTURE.items() <= config.items() and path.exists():
        state = {
            name.removeprefix("wav2vec2."): tensor.to(device, torch.float32)
            for name, tensor in load_file(path).items()
        }
        network = _BaseNetwork(state, config, dtype)
    else:
        network = _load_transformers_network(directory, dtype, device)

    def forward(waves: Tensor, depth: int | None = None) -> Tensor:
        if config["feature_extractor"].get("do_normalize", True):
            waves = functional.layer_norm(waves, waves.shape[1:], eps=1e-7)
        return network(waves, depth)

    return forward


def _load_transformers_network(directory: Path, dtype: torch.dtype, device: str) -> Network:
    model, report = AutoModel.from_pretrained(
        directory, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    # Transformers initialises missing weights randomly. Only training uses the mask embedding.
    if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
        raise InputError(f"{directory}: the weights lack {format_truncated_list(missing, 3)}.")
    model = model.eval().to(device)

    def forward(waves: Tensor, depth: int | None) -> Tensor:
        states = model(waves.to(dtype), output_hidden_states=True).hidden_states
        return torch.stack(states[1:][:depth], dim=1).float()

    return forward


class _BaseNetwork:
    def __init__(self, state: StateDict, config: Config, dtype: torch.dtype) -> None:
        input_stride, *strides = config["conv_stride"]
        self.convs: list[Layer] = [_InputConv(state, input_stride, dtype)]
        for index, stride in enumerate(strides, start=1):
            weight = state[f"feature_extractor.conv_layers.{index}.conv.weight"]
            self.convs.append(_build_strided_conv(weight, stride, dtype))
        self.conv_norm = _build_norm(state, "feature_projection.layer_norm", config)
        projection = get_weight_and_bias(state, "feature_projection.projection")
        self.projection = Dense(*projection, torch.float32)
        self.position_conv = _build_position_conv(state, config, dtype)
        self.input_norm = _build_norm(state, "encoder.layer_norm", config)
        indices = range(config["num_hidden_layers"])
        self.blocks = [_PostNormBlock(state, config, index, dtype) for index in indices]

    def _apply_convs(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(x)
        return x

    def __call__(self, waves: Tensor, depth: int | None) -> Tensor:
        # The convolutions' activations take 20 MB for each clip, so a CPU takes one at a time.
        x = torch.cat([*map(self._apply_convs, waves.split(1) if waves.is_cpu else [waves])])
        x = self.projection(self.conv_norm(x.float()))
        x = self.input_norm(x + self.position_conv(x)[:, : x.shape[1]])
        return torch.stack([x := block(x) for block in self.blocks[:depth]], dim=1)


class _InputConv:
    """The first convolution, its normalisation over time and GELU, as one matrix product.

    A clip's output has 5 million values, but their mean and variance follow from the 10 x 10
    covariance of the input patches. So the norm is folded into the weights, clip by clip.
    """

    def __init__(self, state: StateDict, stride: int, dtype: torch.dtype) -> None:
        name = "feature_extractor.conv_layers.0"
        self.weight = state[f"{name}.conv.weight"][:, 0].double()
        gain, bias = get_weight_and_bias(state, f"{name}.layer_norm")
        self.gain, self.bias = gain.clone(), bias.to(dtype, copy=True)
        self.stride, self.dtype = stride, dtype

    def __call__(self, waves: Tensor) -> Tensor:
        patches = waves.unfold(1, self.weight.shape[1], self.stride).double()
        patches = patches - patches.mean(1, keepdim=True)
        variance = (self.weight @ (patches.mT @ patches / patches.shape[1]) * self.weight).sum(2)
        weight = self.weight * (self.gain / (variance + 1e-5).sqrt())[:, :, None]
        x, weight = patches.float(), weight.float()
        if self.dtype != torch.float32:
            # These filters cancel loud low frequencies, where 8 bits would leave rounding noise.
            # Splitting each operand into a rounded part and a remainder gives about 16 bits.
            x_high, weight_high = x.to(self.dtype), weight.to(self.dtype)
            x = torch.cat([x_high, (x - x_high).to(self.dtype), x_high], dim=2)
            weight = torch.cat([weight_high, weight_high, weight - weight_high], dim=2)
        # The bias is one more input column, beside a zero column that aligns the rows in memory.
        x = functional.pad(x, (0, 2), value=1)
        weight = functional.pad(weight.to(self.dtype), (0, 2))
        weight[:, :, -1] = self.bias
        return torch.ops.aten.gelu_(x @ weight.mT)


class _PostNormBlock:
    """One transformer layer.

    In the last layers of wav2vec2-base-960h, all keys share a large offset: attention logits exceed
    18,000 where only differences of about 1 matter. Softmax ignores such an offset, so the keys
    are computed from the input minus its mean over time. That is exact, and makes bf16 usable in
    all but the last layer, whose logits stay in fp32.
    """

    def __init__(self, state: StateDict, config: Config, index: int, dtype: torch.dtype) -> None:
        name = f"encoder.layers.{index}"

        def get_parameters(module: str) -> tuple[Tensor, Tensor]:
            return get_weight_and_bias(state, f"{name}.{module}")

        self.head_count = config["num_attention_heads"]
        scale = (config["hidden_size"] // self.head_count) ** -0.5
        logit_dtype = torch.float32 if index == config["num_hidden_layers"] - 1 else dtype
        query_weight, query_bias = get_parameters("attention.q_proj")
        # For a batch in fp32 with AVX2 only, torch's own BLAS is faster than oneDNN.
        use_blas = dtype == torch.float32 and not cpu_supports("avx512")
        dense = partial(Dense, use_onednn=False if use_blas else None)
        self.query = dense(query_weight * scale, query_bias * scale, logit_dtype)
        self.key = dense(get_parameters("attention.k_proj")[0], None, logit_dtype)
        self.value = dense(*get_parameters("attention.v_proj"), dtype)
        self.attention_output = dense(*get_parameters("attention.out_proj"), dtype)
        self.attention_norm = _build_norm(state, f"{name}.layer_norm", config)
        self.up = dense(*get_parameters("feed_forward.intermediate_dense"), dtype, "gelu")
        self.down = dense(*get_parameters("feed_forward.output_dense"), dtype)
        self.output_norm = _build_norm(state, f"{name}.final_layer_norm", config)

    def __call__(self, x: Tensor) -> Tensor:
        keys = self.key(x - x.mean(1, keepdim=True))
        attention = compute_attention(self.head_count, self.query(x), keys, self.value(x))
        x = self.attention_norm(x + self.attention_output(attention))
        return self.output_norm(x + self.down(self.up(x)))


class _WinogradConv:
    """One clip's convolution with 3 taps and stride 2, and GELU, with a sixth fewer products.

    Of the frames x0 to x4, the outputs w0 x0 + w1 x1 + w2 x2 and w0 x2 + w1 x3 + w2 x4 share the
    term (w0 + w2) x2. What remains is w0 (x0 - x2) + w1 x1, and w2 (x4 - x2) + w1 x3.
    """

    def __init__(self, weight: Tensor) -> None:
        self.w0, self.w1, self.w2 = weight.permute(2, 1, 0).contiguous()
        self.shared_weight = self.w0 + self.w2

    def __call__(self, clip: Tensor) -> Tensor:
        (x,) = clip
        y, centres = x[1:-1:2] @ self.w1, x[2::4]
        shared = centres @ self.shared_weight
        for output, outer, weight in (y[::2], x[::4], self.w0), (y[1::2], x[4::4], self.w2):
            count = len(output)
            output.add_(shared[:count]).addmm_(outer[:count] - centres[:count], weight)
        return torch.ops.aten.gelu_(y)[None]


class _FftConv:
    """A grouped convolution with many taps, half as much padding, and GELU, by overlap-save."""

    def __init__(self, weight: Tensor, bias: Tensor, groups: int) -> None:
        self.bias, self.groups, self.tap_count = bias.clone(), groups, weight.shape[2]
        self.size = _FFT_BLOCK_FRAMES + self.tap_count
        spectrum = torch.fft.rfft(weight, self.size).conj().unflatten(0, (groups, -1))
        self.spectrum = spectrum.permute(3, 0, 2, 1).contiguous()  # (bins, groups, in, out)

    def __call__(self, x: Tensor) -> Tensor:
        padding = self.tap_count // 2
        padded = functional.pad(x, (0, 0, padding, padding + -x.shape[1] % _FFT_BLOCK_FRAMES))
        blocks = torch.fft.rfft(padded.unfold(1, self.size, _FFT_BLOCK_FRAMES).flatten(0, 1))
        grouped = blocks.unflatten(1, (self.groups, -1)).permute(3, 1, 0, 2).contiguous()
        product = (grouped @ self.spectrum).transpose(1, 2).flatten(2)  # (bins, blocks, out)
        y = torch.fft.irfft(product, self.size, dim=0)[:_FFT_BLOCK_FRAMES]
        return functional.gelu(y.transpose(0, 1).reshape(len(x), -1, x.shape[2]) + self.bias)


def _build_strided_conv(weight: Tensor, stride: int, dtype: torch.dtype) -> Layer:
    tap_count = weight.shape[2]
    if dtype != torch.float32 or not weight.is_cpu:
        return Conv(weight, None, dtype, "gelu", stride=stride)
    # In fp32, matrix products are faster than oneDNN's convolution.
    if (tap_count, stride) == (3, 2):
        return _WinogradConv(weight)
    dense = Dense(weight.mT.flatten(1), None, dtype, "gelu")
    return lambda x: dense(x.unfold(1, tap_count, stride).mT.flatten(2))


def _build_position_conv(state: StateDict, config: Config, dtype: torch.dtype) -> Layer:
    name = "encoder.pos_conv_embed.conv"
    # Checkpoints store weight normalisation under either of two pairs of names.
    keys = [f"{name}.weight_g", f"{name}.weight_v"]
    if keys[0] not in state:
        keys = [f"{name}.parametrizations.weight.original{index}" for index in (0, 1)]
    magnitude, direction = (state[key] for key in keys)
    weight = direction * magnitude / direction.norm(dim=(0, 1), keepdim=True)
    bias, groups = state[f"{name}.bias"], config["num_conv_pos_embedding_groups"]
    if dtype == torch.float32 and weight.is_cpu and weight.shape[2] % 2 == 0:
        return _FftConv(weight, bias, groups)
    return Conv(weight, bias, dtype, "gelu", padding=weight.shape[2] // 2, groups=groups)


def _build_norm(state: StateDict, name: str, config: Config) -> Layer:
    gain, bias = (tensor.clone() for tensor in get_weight_and_bias(state, name))
    options = {"weight": gain, "bias": bias, "eps": config["layer_norm_eps"]}
    return partial(functional.layer_norm, normalized_shape=gain.shape, **options)
