"""The base class of the neural encoders: cache key, lazy loading and batches."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

lazy import numpy as np
lazy import torch

from sep28k.encoders import hardware
from sep28k.encoders.encoder import InvalidAudioError
from sep28k.encoders.weights import Weights, translate_load_errors
lazy from sep28k.corpus import MAX_CLIP_SECONDS, SAMPLE_RATE

#: Shorter clips are padded with zeros, because the convolutions need a few frames.
MIN_SAMPLE_COUNT = 1_600
#: The audio in one batch on a GPU. wav2vec 2.0 needs 3 GB of GPU memory for it in fp32.
GPU_BATCH_SECONDS = 192


class PretrainedEncoder(ABC):
    """An encoder with trained weights. Only clips of equal length share a batch."""

    name: ClassVar[str]
    model_help: ClassVar[str]
    required_modules: ClassVar[tuple[str, ...]]
    pinned_weights: ClassVar[Weights]
    #: The precisions below fp32, in order of preference, with the CPU instructions they need.
    reduced_precisions: ClassVar[Mapping[str, str]]
    #: The audio in one batch on a CPU, by precision. Otherwise, single clips are fastest.
    cpu_batch_seconds: ClassVar[Mapping[str, int]] = {}
    #: Increment it when the arithmetic changes, to invalidate cached features.
    version: ClassVar[int] = 1

    def __init__(
        self, model: str | Path | None = None, *, precision: str = "auto", device: str = "auto"
    ) -> None:
        hardware.require_modules(*self.required_modules)
        self.weights = self._resolve_weights(model)
        self.device = hardware.select_device(device)
        self.is_pinned = self.weights.digest == self.pinned_weights.digest
        self.precision = hardware.select_precision(
            precision, self.device, self.reduced_precisions, self.is_pinned
        )
        cpu_seconds = self.cpu_batch_seconds.get(self.precision, 0)
        #: The audio to encode in one call.
        self.batch_seconds = cpu_seconds if self.device == "cpu" else GPU_BATCH_SECONDS
        self._network: Callable[..., torch.Tensor] | None = None
        self._load_lock = threading.Lock()

    @property
    def arithmetic(self) -> str:
        """The precision and, for int8, that of the layers which stay in floating point."""
        if self.precision == "int8":
            return "int8+bf16" if hardware.cpu_supports("bf16") else "int8+fp32"
        return self.precision

    @property
    def key(self) -> str:
        """The cache key."""
        return f"{self.name}-{self.weights.digest}-{self.arithmetic}-v{self.version}"

    @property
    def description(self) -> str:
        """The origin, digest and arithmetic of the model."""
        return f"{self.weights.origin} (content {self.weights.digest}, {self.arithmetic})"

    def encode(self, wave: np.ndarray) -> np.ndarray:
        """Encode the mono 16 kHz samples of one clip."""
        return self.encode_batch(wave[None])[0]

    def encode_batch(self, waves: np.ndarray) -> np.ndarray:
        """Encode (clips, samples). Each row of the result equals `encode` of that clip."""
        return self.run_network(waves).cpu().numpy()

    def run_network(self, waves: np.ndarray, *arguments: int | None) -> torch.Tensor:
        """Run the network on (clips, samples). The result stays on the encoder's device."""
        if waves.ndim != 2:
            raise InvalidAudioError(f"expected mono samples, not the shape {waves.shape[1:]}.")
        if waves.shape[1] > (MAX_CLIP_SECONDS + 1) * SAMPLE_RATE:
            raise InvalidAudioError(f"a clip may last {MAX_CLIP_SECONDS} s at most.")
        network = self._get_network()
        batch = torch.tensor(np.ascontiguousarray(waves), dtype=torch.float32, device=self.device)
        with hardware.limit_to_one_thread(), hardware.disable_tf32(self.device):
            batch = torch.nn.functional.pad(batch, (0, max(0, MIN_SAMPLE_COUNT - batch.shape[1])))
            with torch.inference_mode():
                return network(batch, *arguments)

    def _get_network(self) -> Callable[..., torch.Tensor]:
        with self._load_lock:
            if self._network is None:
                directory = self.weights.get_directory()
                with (
                    translate_load_errors(directory),
                    hardware.limit_to_one_thread(),
                    hardware.disable_tf32(self.device),
                ):
                    self._network = self._load_network(directory)
                # Freeing a large block raises glibc's mmap threshold to that size, up to 32 MiB.
                # Activations are then reused from the heap, without page faults for each clip.
                np.empty(31 << 20, np.uint8)
            return self._network

    @abstractmethod
    def _resolve_weights(self, model: str | Path | None) -> Weights: ...

    @abstractmethod
    def _load_network(self, directory: Path) -> Callable[..., torch.Tensor]: ...
