"""The forward pass of SpeechBrain's ECAPA-TDNN on our layers.

SpeechBrain reads the recipe, computes the filterbank features and checks the weights against the
architecture. The code below is its `ECAPA_TDNN.forward` on (clips, frames, channels) tensors.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from hyperpyyaml import load_hyperpyyaml
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
from speechbrain.utils.importutils import LazyModule
from torch import Tensor

from sep28k.encoders.layers import Activation, Conv, Dense, Int8Dense, Layer, get_float_dtype
from sep28k.errors import InputError

# SpeechBrain registers placeholders for its optional modules in `sys.modules`. Without a
# `__file__`, they raise ImportError in any tool that inspects all modules.
for _module in list(sys.modules.values()):
    if issubclass(type(_module), LazyModule):
        vars(_module).setdefault("__file__", None)


class EcapaNetwork:
    """Maps (clips, samples) to (clips, 192)."""

    def __init__(self, directory: Path, arithmetic: str, device: str) -> None:
        recipe = load_hyperpyyaml((directory / "hyperparams.yaml").read_text(encoding="utf-8"))
        model = recipe["embedding_model"]
        if not _is_supported(model):
            raise InputError(f"{directory}: this is not an ECAPA-TDNN of the published design.")
        path = directory / "embedding_model.ckpt"
        model.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        model.requires_grad_(False).to(device)
        self.filterbank = recipe["compute_features"].eval().to(device)
        self.feature_norm = recipe["mean_var_norm"].eval().to(device)
        dtype = get_float_dtype(arithmetic)
        self.input_block = _TdnnBlock(model.blocks[0], dtype)
        self.blocks = [_SeRes2Block(block, dtype) for block in model.blocks[1:]]
        # The aggregation layer is half of the work. Quantising the blocks too would gain little,
        # and take some clips' cosine similarity to SpeechBrain's vector below 0.999.
        self.pooling = _AttentivePooling(model, dtype, use_int8=arithmetic.startswith("int8"))

    def __call__(self, waves: Tensor) -> Tensor:
        """Run the network."""
        x = self.input_block(self.feature_norm(self.filterbank(waves), waves.new_ones(len(waves))))
        return self.pooling(torch.cat([x := block(x) for block in self.blocks], dim=2))


class _TdnnBlock:
    """A convolution with reflection padding, ReLU and batch norm. It returns fp32."""

    def __init__(self, block: Any, dtype: torch.dtype, use_int8: bool = False) -> None:
        conv = block.conv.conv
        self.padding = conv.dilation[0] * (conv.kernel_size[0] // 2)
        self.layer: Layer
        if self.padding:
            self.layer = Conv(conv.weight, conv.bias, dtype, "relu", dilation=conv.dilation[0])
        elif use_int8:
            self.layer = Int8Dense(conv.weight[:, :, 0], conv.bias, "relu")
        else:
            self.layer = _build_dense(conv, dtype, "relu")
        self.gain, self.shift = _fold_batch_norm(block.norm)

    def __call__(self, x: Tensor) -> Tensor:
        if width := self.padding:
            x = torch.cat([x[:, 1 : width + 1].flip(1), x, x[:, -width - 1 : -1].flip(1)], dim=1)
        y = self.layer(x).float()
        return torch.addcmul(self.shift, y, self.gain, out=y)


class _SeRes2Block:
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        self.input, self.output = _TdnnBlock(block.tdnn1, dtype), _TdnnBlock(block.tdnn2, dtype)
        self.branches = [_TdnnBlock(branch, dtype) for branch in block.res2net_block.blocks]
        self.squeeze = _build_dense(block.se_block.conv1.conv, torch.float32, "relu")
        self.excite = _build_dense(block.se_block.conv2.conv, torch.float32, "none")

    def __call__(self, x: Tensor) -> Tensor:
        y, previous = self.input(x), None
        chunks = y.chunk(len(self.branches) + 1, dim=2)[1:]
        for branch, chunk in zip(self.branches, chunks, strict=True):
            previous = branch(chunk if previous is None else chunk + previous)
            chunk.copy_(previous)
        y = self.output(y)
        gate = self.excite(self.squeeze(y.mean(1, keepdim=True))).sigmoid()
        return torch.addcmul(x, y, gate, out=y)


class _AttentivePooling:
    """The aggregation of the blocks' outputs, attentive statistics, and the final projection.

    The attention's input is each frame, concatenated with the clip's mean and deviation. Those are
    the same for all frames, so their part of the product is computed once.
    """

    def __init__(self, model: Any, dtype: torch.dtype, use_int8: bool) -> None:
        self.aggregation = _TdnnBlock(model.mfa, dtype, use_int8)
        conv, channel_count = model.asp.tdnn.conv.conv, model.channels[-1]
        self.frame_input = Dense(conv.weight[:, :channel_count, 0], None, dtype)
        self.clip_input = Dense(conv.weight[:, channel_count:, 0], conv.bias, torch.float32)
        self.gain, self.shift = _fold_batch_norm(model.asp.tdnn.norm)
        # The softmax over time cancels this layer's bias, so it is omitted.
        self.logits = Dense(model.asp.conv.conv.weight[:, :, 0], None, dtype)
        gain, shift = _fold_batch_norm(model.asp_bn)
        weight = model.fc.conv.weight[:, :, 0]
        self.projection = Dense(weight * gain, model.fc.conv.bias + weight @ shift, torch.float32)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.aggregation(x)
        frame_term, mean = self.frame_input(x), x.mean(1)
        # Centring `x` keeps the one-pass variances below accurate.
        x -= mean[:, None]
        clip_term = self.clip_input(_join_statistics(mean, x.square().mean(1)))
        hidden = (frame_term + clip_term[:, None]).relu_()
        weights = self.logits(torch.addcmul(self.shift, hidden, self.gain).tanh_()).float()
        total = weights.sub_(weights.amax(1, keepdim=True)).exp_().sum(1)
        offset = weights.mul_(x).sum(1) / total
        variance = weights.mul_(x).sum(1) / total - offset.square()
        return self.projection(_join_statistics(mean + offset, variance))


def _is_supported(model: Any) -> bool:
    return (
        isinstance(model, ECAPA_TDNN)
        and model.asp.global_context
        and len(set(model.channels[:-1])) == 1
        and all(getattr(module, "groups", 1) == 1 for module in model.modules())
        and isinstance(model.mfa.activation, torch.nn.ReLU)
    )


def _build_dense(conv: Any, dtype: torch.dtype, activation: Activation) -> Dense:
    return Dense(conv.weight[:, :, 0], conv.bias, dtype, activation)


def _fold_batch_norm(batch_norm: Any) -> tuple[Tensor, Tensor]:
    norm = batch_norm.norm
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return gain, norm.bias - norm.running_mean * gain


def _join_statistics(mean: Tensor, variance: Tensor) -> Tensor:
    return torch.cat([mean, variance.clamp(min=1e-12).sqrt()], dim=1)
