"""The registry of built-in encoders."""

from dataclasses import dataclass
from pathlib import Path

from sep28k.encoders.ecapa import Ecapa
from sep28k.encoders.encoder import Encoder
from sep28k.encoders.ge2e import Ge2e
from sep28k.encoders.spectral import Spectral
from sep28k.encoders.w2v2 import W2v2
from sep28k.encoders.whisper import Whisper
from sep28k.errors import InputError

_CLASSES: tuple[type[Ecapa | W2v2 | Whisper | Ge2e | Spectral], ...]
_CLASSES = (Ecapa, W2v2, Whisper, Ge2e, Spectral)
#: Each class takes `model`, `precision` and `device`. One that has a `model_help` text gets a
#: command-line option with its name.
ENCODERS = {encoder_class.name: encoder_class for encoder_class in _CLASSES}


def get_encoder(
    name: str, *, model: str | Path | None = None, precision: str = "auto", device: str = "auto"
) -> Encoder:
    """Create a built-in encoder. Its weights are loaded when the first clip is encoded.

    Args:
        name: `"ecapa"`, `"w2v2"`, `"whisper"`, `"ge2e"` or `"spectral"`.
        model: Weights to use instead of the pinned ones: a directory or, for `"w2v2"` and
            `"whisper"`, a Hub name such as `"org/name@revision"`.
        precision: `"auto"`, `"fp32"`, `"bf16"` or `"int8"`. `"auto"` is the fastest precision
            whose fidelity has been measured for these weights.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`. `"ge2e"` and `"spectral"` always run
            on the CPU, in full precision.

    Returns:
        The encoder.

    Raises:
        InputError: If an argument is invalid, or this machine does not support it.
        Sep28kError: If the encoder needs the `models` extra, and it is not installed.

    Example:
        >>> get_encoder("whisper").encode(samples).shape
        (6, 512)
    """
    if name not in ENCODERS:
        raise InputError(f"Unknown encoder {name!r}. Choose one of: {', '.join(ENCODERS)}.")
    return ENCODERS[name](model, precision=precision, device=device)


@dataclass(frozen=True)
class EncoderOptions:
    """The arguments of `get_encoder`. If `name` is None, the caller's default encoder is used."""

    name: str | None = None
    model: str | Path | None = None
    precision: str = "auto"
    device: str = "auto"

    def create_encoder(self, default_name: str) -> Encoder:
        """Create the encoder that these options describe."""
        return get_encoder(
            self.name or default_name,
            model=self.model,
            precision=self.precision,
            device=self.device,
        )
