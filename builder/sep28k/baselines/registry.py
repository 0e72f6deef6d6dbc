"""Look up models by name, and load trained detectors from their files."""

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sep28k.errors import InputError
from sep28k.io import settings
lazy from sep28k.baselines.custom import wrap_custom_model
lazy from sep28k.baselines.features import BaseModel, FeaturesLike, is_specified, resolve_features
lazy from sep28k.baselines.model import Model
lazy from sep28k.baselines.saved import BaseDetector, read_saved_model, reject_corrupt_file
lazy from sep28k.encoders import ENCODERS, Encoder, EncoderOptions
lazy from sep28k.io import PathLike

logger = logging.getLogger(__name__)

#: Each model's class, as an entry point, so that a run imports only the model that it uses.
MODELS = {
    "svm": "sep28k.baselines.paper.svm:Svm",
    "nn": "sep28k.baselines.paper.nn:Nn",
    "linear": "sep28k.baselines.paper.linear:Linear",
    "slp": "sep28k.baselines.paper.slp:Slp",
    "best": "sep28k.baselines.best:Best",
}
SHIPPED_DETECTOR = settings.METADATA / "detector.safetensors"

#: A name in `MODELS`, a `Model`, or a scikit-learn classifier.
type ModelLike = str | Model | Any


def get_model(name: ModelLike, encoder: FeaturesLike = None, layer: int | None = None) -> BaseModel:
    """Return a model that is ready to train.

    Args:
        name: `"svm"`, `"nn"`, `"linear"`, `"slp"` or `"best"`, a scikit-learn classifier, or an
            object with the members of `Model`.
        encoder: An encoder, its name, or a file of features. By default, the model's own.
        layer: The one layer to use, counted from 1. By default, the model searches for the best.

    Returns:
        A `Model`.

    Raises:
        InputError: If the model is unknown, or cannot use `encoder` or `layer`.

    Example:
        >>> get_model("linear", "spectral").name
        'linear'
    """
    if not isinstance(name, str):
        return wrap_custom_model(name, encoder, layer)
    if name.lower() not in MODELS:
        raise InputError(f"Unknown model {name!r}. Choose one of: {', '.join(MODELS)}.")
    model_class = resolve_name(MODELS[name.lower()])
    can = model_class.can
    if layer is not None and not can.layer:
        raise InputError(f"The {name} model takes no layer. These do: {list_models('layer')}.")
    if not can.encoder and not is_specified(encoder):
        return model_class()
    source = resolve_features(encoder, can.encoder)
    if not can.vectors and not source.needs_audio:
        raise InputError(
            f"The {name} model needs audio. These take a file of features: "
            f"{list_models('vectors')}."
        )
    if not can.encoder:
        logger.warning("The %s model computes its own features, and ignores %s.", name, source.name)
        return model_class()
    return model_class(source, layer)


def list_models(ability: str) -> str:
    """Return, for a message, the names of the models that have a field of `Abilities`."""
    return ", ".join(name for name, path in MODELS.items() if vars(resolve_name(path).can)[ability])


def load_detector(
    path: PathLike = SHIPPED_DETECTOR,
    encoder: Encoder | EncoderOptions | None = None,
    *,
    w2v2: str | Path | None = None,
    whisper: str | Path | None = None,
    precision: str = "auto",
    device: str = "auto",
) -> BaseDetector:
    """Load a saved model of any kind.

    The file identifies its encoder by content, and never decides what is downloaded. If the model
    was not trained on an encoder's default weights, give those weights again.

    Args:
        path: A file that `baseline --save` wrote. By default, the detector that ships.
        encoder: The encoder object that the model was trained on, if it is your own.
        w2v2: The directory or Hub name of the wav2vec 2.0 weights that it was trained on.
        whisper: The same for Whisper.
        precision: The encoder's arithmetic: `"auto"`, `"fp32"`, `"bf16"` or `"int8"`.
        device: Where the encoder runs: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.

    Returns:
        The `Detector`. Its `trained_on` lists the training and validation clips.

    Raises:
        InputError: If the file is missing or damaged, if more than one of `encoder`, `w2v2` and
            `whisper` is given, or if the encoder is not the one that the model was trained on.
    """
    arguments = {"encoder": encoder, "w2v2": w2v2, "whisper": whisper}
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{'= and '.join(given)}= each name an encoder. Give only one.")
    if encoder is None:
        encoder = EncoderOptions(next(iter(given), None), w2v2 or whisper, precision, device)
    saved = read_saved_model(path)
    with reject_corrupt_file(saved.path):
        model_class = resolve_name(MODELS[saved.model])
    if saved.encoder_name is None or not model_class.can.encoder:
        encoder = None
    elif isinstance(encoder, EncoderOptions):
        if saved.encoder_name not in ENCODERS:
            raise InputError(
                f"{saved.path}: trained on an encoder of your own, {saved.encoder_name}. In "
                "Python, give that to load_detector(path, encoder)."
            )
        encoder = encoder.create_encoder(saved.encoder_name)
    with reject_corrupt_file(saved.path):
        return model_class.restore(saved, encoder)
