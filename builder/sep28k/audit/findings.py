"""The types of an audit's result. It is plain JSON data, and shares range from 0 to 1."""

from typing import Literal, NotRequired, TypedDict


class SplitStatistics(TypedDict):
    """One part's size and composition. `gone_share` counts clips that are no longer online."""

    clips: int
    speakers: int
    largest_voice: str | None
    largest_voice_share: float | None
    host_share: float | None
    female_share: float | None
    gone_share: float | None
    rates: dict[str, float | None]


class SharedVoices(TypedDict):
    """Of `clips`, those outside their voice's largest part; and each such voice's clips by part."""

    clips: int
    clips_outside: int
    voices: dict[str, dict[str, int]]


class TrainOverlap(TypedDict):
    """A part's clips with a known voice, and those whose voice is in training.

    In a split without a training part, such as folds, all other parts count as training.
    """

    clips: int
    clips_in_train: int


class SharedAudio(TypedDict):
    """`clips[a][b]` counts a's clips that overlap one of b's. `repeated` are in several parts."""

    pairs: int
    repeated: int
    clips: dict[str, dict[str, int]]


class AcousticLeaks(TypedDict):
    """Leaks by the voices clustered from audio. `unheard` lists the parts without such a voice."""

    encoder: str
    clips_with_audio: int
    unheard: list[str]
    all: SharedVoices
    hosts: SharedVoices
    in_train: dict[str, TrainOverlap]


class Verdict(TypedDict):
    """`passed` is false if there are `leaks`, or if a necessary check could not be made."""

    leaks: list[str]
    passed: bool
    rests_on: list[str]
    verdict: str


class Checks(TypedDict):
    """What the parts of a split share, by the tables and, if it was given, by the audio."""

    voice_in_train: dict[str, TrainOverlap]
    shared_voices: SharedVoices
    shared_groups: SharedVoices
    shared_episodes: SharedVoices
    shared_audio: SharedAudio
    acoustic: AcousticLeaks | None


class Findings(Checks, Verdict):
    """The checks on one split, their verdict, and each part's statistics."""

    splits: dict[str, SplitStatistics]
    balance: dict[str, float | None]


class QualityThreshold(TypedDict):
    """Two thresholds, and how many episodes pass each criterion at them."""

    min_silhouette: float
    min_variance_ratio: float
    silhouette: int
    variance_ratio: int
    all_three: int


class ClusterQuality(TypedDict):
    """How well the corpus's episodes cluster by speaker."""

    episodes: int
    mean_silhouette: float | None
    clusters_above_average: int
    thresholds: list[QualityThreshold]


class Dominance(TypedDict):
    """How far the largest speakers dominate the corpus and its episodes."""

    speakers: int
    top_four: dict[str, int]
    top_four_share: float
    episodes_over_90: int
    episodes_over_80: int


class CorpusTables(TypedDict):
    """The descriptive tables of Bayerl et al. (2022), by the published labels and by ours."""

    quality: ClusterQuality
    published_quality: ClusterQuality
    host_share: dict[str, dict[str, float | None]]
    dominance: dict[str, Dominance | None]


class Audit(Findings):
    """The result of `audit`: the findings on a split, and tables on the whole corpus.

    For `lopo`, `shows` has each show's findings, `leaks` lists the leaks of all shows, and the
    other findings are those of the show with the most leaks.
    """

    format: Literal["sep28k-audit"]
    version: int
    target: str
    release: str
    notes: list[str]
    corpus: CorpusTables
    shows: NotRequired[dict[str, Findings]]
