"""Find, check and decode users' audio, as mono at 16 kHz."""

lazy from sep28k.audio.alignment import CHECKS, check_alignment
lazy from sep28k.audio.cut import EpisodeCuts, cut_episode
lazy from sep28k.audio.decode import (
    convert_to_int16,
    encode_wav,
    has_audio_stream,
    read_audio,
    stream_episode,
    stream_recording,
)
lazy from sep28k.audio.ffmpeg import MAX_RECORDING_SECONDS, Gap, UnreadableAudioError
lazy from sep28k.audio.index import AudioIndex, EpisodeShift, format_shift
lazy from sep28k.audio.probe import MAX_MISSING_SAMPLES
lazy from sep28k.audio.scan import LOSSLESS_SUFFIXES, MEDIA_SUFFIXES, scan_directories
lazy from sep28k.audio.search import find_audio, match_episode_files
lazy from sep28k.audio.similarity import is_same_recording
lazy from sep28k.audio.source import AudioFolder, AudioLike, resolve_audio
