"""The GE2E speaker encoder (Wan et al. 2018), with the weights of the Resemblyzer package."""

import hashlib
import io
import threading
from functools import cached_property
from pathlib import Path
lazy from importlib import metadata

lazy import numpy as np
lazy import torch
lazy from scipy.ndimage import binary_dilation, uniform_filter1d
lazy from torch.nn import functional
lazy from torchaudio.transforms import MelSpectrogram

from sep28k.encoders.hardware import limit_to_one_thread, require_modules
from sep28k.errors import InputError, Sep28kError
lazy from sep28k.corpus import SAMPLE_RATE

#: The checksum of `pretrained.pt` in Resemblyzer 0.1.4.
WEIGHTS_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"

# The model was trained on windows of 1.6 s with 40 linear mel bands, at -30 dBFS or louder.
_HOP_LENGTH, _FFT_SIZE, _BAND_COUNT, _WINDOW_FRAMES, _MIN_POWER = 160, 400, 40, 160, 1e-3
_WINDOW_COUNT = 3
#: Frames that are this much quieter than the clip's loud frames are pauses, and are dropped.
_PAUSE_DECIBELS = 30


class Ge2e:
    """Encodes a clip as a unit vector of 256 values. `model` is the path of `pretrained.pt`."""

    name, model_help = "ge2e", None
    key = f"ge2e-{WEIGHTS_SHA256[:16]}-fp32-v1"
    description = f"GE2E from Resemblyzer 0.1.4 (SHA-256 {WEIGHTS_SHA256[:16]})"

    def __init__(self, model: str | Path | None = None, **_: str) -> None:
        require_modules("torch", "torchaudio")
        self._path = Path(model or _locate_installed_weights())
        self._load_lock = threading.Lock()

    def encode(self, wave: np.ndarray) -> np.ndarray:
        """Encode the mono 16 kHz samples of one clip."""
        with self._load_lock:
            network = self._network
        with limit_to_one_thread(), torch.inference_mode():
            frames = network["mel"](torch.tensor(wave)).T.numpy()
            power = (np.resize(wave, (len(frames), _HOP_LENGTH)) ** 2).mean(axis=1)
            level = uniform_filter1d(frames.sum(axis=1), 5)
            is_loud = level >= np.quantile(level, 0.95) * 10 ** (-_PAUSE_DECIBELS / 10)
            is_speech = binary_dilation(is_loud, np.ones(9))
            gain = max(1.0, _MIN_POWER / (float(power[is_speech].mean()) + 1e-12))
            frame_count = max(is_speech.sum(), _WINDOW_FRAMES)
            frames = np.resize(frames[is_speech] * gain, (frame_count, _BAND_COUNT))
            starts = np.linspace(0, frame_count - _WINDOW_FRAMES, _WINDOW_COUNT).round().astype(int)
            windows = torch.from_numpy(frames[starts[:, None] + np.arange(_WINDOW_FRAMES)])
            embeddings = network["linear"](network["lstm"](windows)[0][:, -1]).relu()
            return functional.normalize(functional.normalize(embeddings).mean(0), dim=0).numpy()

    @cached_property
    def _network(self) -> torch.nn.ModuleDict:
        content = self._path.read_bytes()
        if hashlib.sha256(content).hexdigest() != WEIGHTS_SHA256:
            raise InputError(f"{self._path}: these are not the weights of Resemblyzer 0.1.4.")
        # torch reads this legacy format only with the full unpickler. That is safe here, because
        # exactly these bytes have just been verified.
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)
        lstm = torch.nn.LSTM(_BAND_COUNT, 256, 3, batch_first=True)
        network = torch.nn.ModuleDict({"lstm": lstm, "linear": torch.nn.Linear(256, 256)})
        state = checkpoint["model_state"]
        network.load_state_dict({name: state[name] for name in network.state_dict()})
        network["mel"] = MelSpectrogram(
            SAMPLE_RATE,
            _FFT_SIZE,
            hop_length=_HOP_LENGTH,
            n_mels=_BAND_COUNT,
            norm="slaney",
            mel_scale="slaney",
            pad_mode="constant",
        )
        return network


def _locate_installed_weights() -> str:
    try:
        return str(metadata.distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt"))
    except metadata.PackageNotFoundError as error:
        raise Sep28kError(
            "The GE2E encoder needs its weights: pip install --no-deps resemblyzer==0.1.4"
        ) from error
