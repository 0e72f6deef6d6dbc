"""The Whisper encoder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

lazy from torch import Tensor

from sep28k.encoders.layered import TransformerEncoder
from sep28k.encoders.weights import Weights
lazy from sep28k.encoders.whisper_network import WhisperNetwork, read_encoder_state


class Whisper(TransformerEncoder):
    """The encoder half of any Whisper model in Transformers' format.

    Each frame of each layer is standardised, because Whisper's activations grow with depth. A clip
    of more than 30 s is encoded in equal chunks.

    Args:
        model: A directory or a Hub name. The default is `openai/whisper-base`.
        precision: `"auto"`, `"fp32"`, `"bf16"` or `"int8"`.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        padding: If True, a clip attends to a fixed summary of Whisper's padding to 30 s, which
            costs a tenth of the real padding. If False, the result equals that of Transformers'
            layers on the unpadded clip.
    """

    name, family, pinned_layer_count = "whisper", "Whisper", 6
    model_help = "directory or Hub name of a model to use instead of openai/whisper-base"
    required_modules = ("torch",)
    layer_count_key, family_key = "encoder_layers", "num_mel_bins"
    # These exclude variants such as model.fp32-00001-of-00002.safetensors.
    weight_patterns = ("model.safetensors", "model-*.safetensors", "pytorch_model*.bin")
    # int8 is faster even where bf16 is available, and the detector scores the same with it.
    reduced_precisions: ClassVar[Mapping[str, str]] = {"int8": "avx2", "bf16": "bf16"}
    pinned_weights = Weights.from_hub(
        "openai/whisper-base",
        "e37978b90ca9030d5170a5c07aadb050351a65bb",
        {
            "config.json": "a153c53883a6799b6f056b4a8d1a515c9926d03994682ba88a7616618d7da0c1",
            "preprocessor_config.json": (
                "9b5cd03a36fbb8a627c64d98a5b5b126ead95a77720723944487311f0110b666"
            ),
            "model.safetensors": "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
        },
        "--whisper",
    )

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        precision: str = "auto",
        device: str = "auto",
        padding: bool = True,
    ) -> None:
        super().__init__(model, precision=precision, device=device)
        self.padding = padding

    @property
    def key(self) -> str:
        """The cache key."""
        return super().key + ("-padded" if self.padding else "")

    @property
    def description(self) -> str:
        """The origin, digest, arithmetic and padding of the model."""
        return super().description + ("" if self.padding else ", without padding")

    def _load_network(self, directory: Path) -> Callable[..., Tensor]:
        config, state = self._config, read_encoder_state(self._list_files(directory), self.device)
        return WhisperNetwork(state, config, self.arithmetic, self.padding)
