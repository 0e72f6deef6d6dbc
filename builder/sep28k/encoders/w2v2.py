"""The wav2vec 2.0 encoder."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

lazy from torch import Tensor

from sep28k.encoders.layered import TransformerEncoder
from sep28k.encoders.weights import Weights
lazy from sep28k.encoders.w2v2_network import load_w2v2_network


class W2v2(TransformerEncoder):
    """wav2vec 2.0, or any Transformers model of raw samples, such as HuBERT, WavLM or XLS-R.

    Models with the architecture of wav2vec2-base run on this package's faster layers.

    Args:
        model: A directory or a Hub name. The default is `facebook/wav2vec2-base-960h`.
        precision: `"auto"`, `"fp32"` or `"bf16"`.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
    """

    name, family, pinned_layer_count = "w2v2", "wav2vec 2.0", 12
    model_help = "directory or Hub name of a model to use instead of facebook/wav2vec2-base-960h"
    required_modules = ("torch", "transformers")
    layer_count_key, family_key = "num_hidden_layers", "conv_stride"
    weight_patterns = ("model*.safetensors*", "pytorch_model*.bin*")
    reduced_precisions: ClassVar[Mapping[str, str]] = {"bf16": "bf16"}
    cpu_batch_seconds: ClassVar[Mapping[str, int]] = {"fp32": 9}
    pinned_weights = Weights.from_hub(
        "facebook/wav2vec2-base-960h",
        "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
        {
            "config.json": "d3ec255c063d9f95057b553b19c20135b259875834a4fe9deb218a6be25b4cf3",
            "preprocessor_config.json": (
                "b225d617c025463b9e157e06afea8b90dc7078fc70b013c533328423e0486b4a"
            ),
            "model.safetensors": "8aa76ab2243c81747a1f832954586bc566090c83a0ac167df6f31f0fa917d74a",
        },
        "--w2v2",
    )

    def _load_network(self, directory: Path) -> Callable[..., Tensor]:
        return load_w2v2_network(directory, self._config, self.precision, self.device)
