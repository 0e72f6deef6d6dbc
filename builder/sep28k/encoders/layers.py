"""Inference layers on (clips, frames, channels) tensors, with weights packed once for oneDNN.

Stock PyTorch repacks convolution weights on every call, and runs each activation as a separate
pass. These layers call the fused oneDNN operators that `torch.compile` would emit, so they need
no compiler and no warm-up. The operators are private to torch: on a GPU, on Arm, and if they fail
a self-test, the layers use public torch functions.
"""

import logging
import platform
from collections.abc import Callable, Mapping
from functools import cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from sep28k.encoders.hardware import cpu_supports, format_cause

logger = logging.getLogger(__name__)

type Activation = Literal["none", "relu", "gelu"]
type Layer = Callable[[Tensor], Tensor]
type StateDict = Mapping[str, Tensor]

_IN_PLACE_ACTIVATIONS: dict[str, Layer] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "gelu": torch.ops.aten.gelu_,
}
#: oneDNN optimises a weight layout for this frame count. Any other count also works.
_TYPICAL_FRAME_COUNT = 150
#: Attention logits are computed for this many queries at a time, which bounds their memory.
_QUERY_CHUNK_SIZE = 256
#: At the length of a clip, plain matrix products are faster here than torch's fused attention.
UNFUSED_ATTENTION_DEVICES = ("cpu",)


def get_float_dtype(arithmetic: str) -> torch.dtype:
    """Return the dtype of the matrix products that are not quantised."""
    return torch.bfloat16 if arithmetic.endswith("bf16") else torch.float32


def get_weight_and_bias(state: StateDict, name: str) -> tuple[Tensor, Tensor]:
    """Return the parameters of the module `name`."""
    return state[f"{name}.weight"], state[f"{name}.bias"]


def split_heads(x: Tensor, head_count: int) -> Tensor:
    """Reshape (..., frames, channels) to (..., heads, frames, channels of one head)."""
    return x.unflatten(-1, (head_count, -1)).transpose(-2, -3)


def compute_attention(
    head_count: int, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Attend with scaled queries. `bias`, (heads, n), is added to the logits of the last n keys."""
    queries, keys, values = (split_heads(part, head_count) for part in (queries, keys, values))
    if bias is not None:
        bias = functional.pad(bias, (keys.shape[2] - bias.shape[1], 0))[:, None]
    if queries.device.type not in UNFUSED_ATTENTION_DEVICES:
        mask = None if bias is None else bias[None].to(queries.dtype)
        values = values.to(queries.dtype)
        output = functional.scaled_dot_product_attention(queries, keys, values, mask, scale=1)
        return output.transpose(1, 2).flatten(2)
    outputs = []
    for chunk in queries.split(_QUERY_CHUNK_SIZE, dim=2):
        logits = chunk @ keys.mT
        if bias is not None:
            logits += bias
        outputs.append((logits.softmax(-1).to(values.dtype) @ values).transpose(1, 2))
    return torch.cat(outputs, dim=1).flatten(2)


class _FusedLayer:
    """Selects the backend of a layer, and whether its activation is fused into the product."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Activation,
        use_onednn: bool | None,
    ) -> None:
        self.dtype = dtype
        self.use_onednn = weight.is_cpu and has_onednn() if use_onednn is None else use_onednn
        bias_dtype = torch.float32 if self.use_onednn else dtype
        self.bias = None if bias is None else bias.to(bias_dtype, copy=True)
        # With only the 16 registers of AVX2, GELU is faster as a separate pass.
        is_fused = self.use_onednn and (activation != "gelu" or cpu_supports("avx512"))
        self.activate = _IN_PLACE_ACTIVATIONS["none" if is_fused else activation]
        fused_name = activation if is_fused else "none"
        # For GELU, the algorithm "none" is the exact form, not the tanh approximation.
        self.post_op = (fused_name, list[float](), "none" if fused_name == "gelu" else "")


class Dense(_FusedLayer):
    """Computes `activation(x @ weight.T + bias)` on operands of `dtype`, with sums in fp32."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Activation = "none",
        *,
        use_onednn: bool | None = None,
    ) -> None:
        super().__init__(weight, bias, dtype, activation, use_onednn)
        self.weight = weight.to(dtype).contiguous()
        if self.use_onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_FRAME_COUNT)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layer."""
        operands = x.to(self.dtype), self.weight, self.bias
        if self.use_onednn:
            return self.activate(torch.ops.mkldnn._linear_pointwise(*operands, *self.post_op))
        return self.activate(functional.linear(*operands))


class Int8Dense(_FusedLayer):
    """`Dense` in 8-bit integers, with one scale for each frame and each output. It returns fp32.

    Without VNNI, pairs of products are added in 16 bits, which overflows unless `bits` is 7.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        activation: Activation = "none",
        *,
        bits: int = 8,
        use_onednn: bool | None = None,
    ) -> None:
        super().__init__(weight, None, torch.float32, "none", use_onednn)
        self.offset, self.activate = bias.clone(), _IN_PLACE_ACTIVATIONS[activation]
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / (2 ** (bits - 1) - 1)
        self.weight = (weight / self.scales[:, None]).round_()
        if self.use_onednn:
            shape = [_TYPICAL_FRAME_COUNT, weight.shape[1]]
            self.weight = torch.ops.onednn.qlinear_prepack(self.weight.to(torch.int8), shape)
            self.zero_points = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layer."""
        peak = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True))
        step = peak.clamp_(min=1e-12) / 127
        quantised = (x / step).round_()
        if self.use_onednn:
            # The input is unsigned, because oneDNN has only a slow reference kernel for signed.
            y = torch.ops.onednn.qlinear_pointwise(
                *(quantised.to(torch.int8).view(torch.uint8).bitwise_xor_(128), 1.0, 128),
                *(self.weight, self.scales, self.zero_points, None),
                *(1.0, 0, torch.float32),
                *self.post_op,
            )
        else:
            y = functional.linear(quantised, self.weight).mul_(self.scales)
        return self.activate(torch.addcmul(self.offset, y, step, out=y))


class Conv(_FusedLayer):
    """A convolution over time with zero padding. `weight` is (out, in / groups, taps)."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Activation,
        *,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        use_onednn: bool | None = None,
    ) -> None:
        super().__init__(weight, bias, dtype, activation, use_onednn)
        self.weight = weight.to(dtype)[:, :, None].contiguous(memory_format=torch.channels_last)
        self.geometry = ([0, padding], [1, stride], [1, dilation], groups)
        if self.use_onednn:
            shape = [1, weight.shape[1] * groups, 1, _TYPICAL_FRAME_COUNT]
            pack_weight = torch.ops.mkldnn._reorder_convolution_weight
            self.weight = pack_weight(self.weight.contiguous(), *self.geometry, shape)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layer."""
        # A clip is an image of height 1 in channels-last layout, so this makes no copy.
        images = x.to(self.dtype)[:, None].permute(0, 3, 1, 2)
        if self.use_onednn:
            y = torch.ops.mkldnn._convolution_pointwise(
                images, self.weight, self.bias, *self.geometry, *self.post_op
            )
        else:
            padding, stride, dilation, groups = self.geometry
            y = functional.conv2d(images, self.weight, self.bias, stride, padding, dilation, groups)
        return self.activate(y[:, :, 0].mT)


@cache
def has_onednn() -> bool:
    """Return True if torch's private operators exist and agree with its public functions."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    weight = torch.arange(64.0).sin().view(8, 8)

    def run_layers(use_onednn: bool) -> Tensor:
        layers: list[Layer] = [
            Dense(weight, weight[0], torch.float32, "gelu", use_onednn=use_onednn),
            Conv(weight[:, :, None], weight[0], torch.float32, "gelu", use_onednn=use_onednn),
            Int8Dense(weight, weight[0], bits=7, use_onednn=use_onednn),
        ]
        return torch.cat([layer(weight[None]) for layer in layers])

    try:
        return torch.allclose(run_layers(True), run_layers(False), atol=1e-4)
    except (AttributeError, RuntimeError, TypeError) as error:
        logger.info("Using plain torch, which is slower: %s.", format_cause(error))
        return False
