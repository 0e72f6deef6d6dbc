"""The labels of a corpus, including SEP-28k's, and the constants of its clips."""

from dataclasses import dataclass

SAMPLE_RATE = 16_000
MIN_CLIP_SECONDS = 0.25
MAX_CLIP_SECONDS = 60
#: The show of every clip in a table that has no column of shows.
UNKNOWN_SHOW = "unknown"

RATER_COUNT = 3
#: A label holds when at least this many of SEP-28k's annotators chose it.
MAJORITY_VOTES = 2

DYSFLUENCIES = ("block", "interjection", "prolongation", "sound_repetition", "word_repetition")
#: The label that marks a fluent clip.
FLUENT_LABEL = "no_stuttered_words"

#: Our name for each label, and its column in the upstream tables.
UPSTREAM_NAMES = {
    "block": "Block",
    "interjection": "Interjection",
    "prolongation": "Prolongation",
    "sound_repetition": "SoundRep",
    "word_repetition": "WordRep",
    "no_stuttered_words": "NoStutteredWords",
    "unsure": "Unsure",
    "poor_audio_quality": "PoorAudioQuality",
    "difficult_to_understand": "DifficultToUnderstand",
    "natural_pause": "NaturalPause",
    "music": "Music",
    "no_speech": "NoSpeech",
}
LABELS = tuple(UPSTREAM_NAMES)

#: A file with one of these suffixes counts as audio without being opened, and a clip's name ends
#: before the suffix.
MEDIA_SUFFIXES = (
    *(".3gp", ".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".m4b", ".mka"),
    *(".mp3", ".ogg", ".opus", ".sph", ".w64", ".wav", ".wma"),
    *(".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm", ".wmv"),
)


@dataclass(frozen=True)
class Labels:
    """The labels of a corpus. The default is SEP-28k's.

    Attributes:
        names: The label names. A table of clips has a column `<name>_votes` for each.
        raters: The number of raters who voted on each clip.
    """

    names: tuple[str, ...] = LABELS
    raters: int = RATER_COUNT

    @property
    def majority(self) -> int:
        """The number of votes from which a label holds by default."""
        return self.raters // 2 + 1

    @property
    def types(self) -> tuple[str, ...]:
        """The labels to detect: SEP-28k's dysfluencies, and any label that SEP-28k lacks."""
        return tuple(name for name in self.names if name in DYSFLUENCIES or name not in LABELS)


SEP28K_LABELS = Labels()
