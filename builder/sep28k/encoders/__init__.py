"""Encoders turn a clip's samples into an array of fixed shape.

Creating an encoder and reading its `key` loads neither torch nor any weights, so a run that finds
all its features in the cache does not pay for them.
"""

lazy from sep28k.encoders.encoder import PRECISIONS, Encoder, InvalidAudioError, LayerEncoder
lazy from sep28k.encoders.hardware import cpu_supports, limit_to_one_thread, require_modules
lazy from sep28k.encoders.layered import TransformerEncoder
lazy from sep28k.encoders.pretrained import PretrainedEncoder
lazy from sep28k.encoders.registry import ENCODERS, EncoderOptions, get_encoder
lazy from sep28k.encoders.spectrum import Spectrogram
lazy from sep28k.encoders.w2v2 import W2v2
lazy from sep28k.encoders.whisper import Whisper
