"""The ECAPA-TDNN speaker encoder, which SpeechBrain trained on VoxCeleb."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

lazy from torch import Tensor

from sep28k.encoders.pretrained import PretrainedEncoder
from sep28k.encoders.weights import Weights
from sep28k.errors import InputError
from sep28k.io import settings
lazy from sep28k.encoders.ecapa_network import EcapaNetwork

_REPOSITORY = "speechbrain/spkrec-ecapa-voxceleb"
_CHECKSUMS = {
    "hyperparams.yaml": "6f78854fa04ba59e761437b76a2575d3aba5e5016de3e9b69f0c9a5077fb1a41",
    "embedding_model.ckpt": "0575cb64845e6b9a10db9bcb74d5ac32b326b8dc90352671d345e2ee3d0126a2",
}


class Ecapa(PretrainedEncoder):
    """Encodes a clip as 192 values, equal to SpeechBrain's `encode_batch` of that clip alone."""

    name = "ecapa"
    model_help = "directory with the ECAPA model, to use instead of the Hub (or SEP28K_ECAPA)"
    required_modules = ("torch", "speechbrain")
    #: The embeddings of different speakers have a cosine similarity near 0.
    centred = True
    reduced_precisions: ClassVar[Mapping[str, str]] = {"int8": "vnni", "bf16": "bf16"}
    pinned_weights = Weights.from_hub(
        _REPOSITORY,
        "0f99f2d0ebe89ac095bcc5903c4dd8f72b367286",
        _CHECKSUMS,
        "--ecapa or SEP28K_ECAPA",
    )

    def _resolve_weights(self, model: str | Path | None) -> Weights:
        if not (directory := model or settings.get_environment_path("SEP28K_ECAPA")):
            return self.pinned_weights
        files = [Path(directory).expanduser() / name for name in _CHECKSUMS]
        if missing := " and ".join(path.name for path in files if not path.is_file()):
            raise InputError(f"{directory}: this is no copy of {_REPOSITORY}; it lacks {missing}.")
        return Weights.from_files("a local ECAPA-TDNN model", files)

    def _load_network(self, directory: Path) -> Callable[..., Tensor]:
        return EcapaNetwork(directory, self.arithmetic, self.device)
