"""Run an encoder over clips, and cache its output."""

lazy from sep28k.features.cache import FeatureCache
lazy from sep28k.features.extract import embed, fill, stream
lazy from sep28k.features.frames import FRAME_RATE, RECURRENCE_SIZE, FrameEncoder
