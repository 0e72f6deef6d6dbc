"""Audit a config or a user's own split."""

from sep28k.audit.description import describe_corpus
from sep28k.audit.findings import Audit
from sep28k.audit.verdict import audit_split
from sep28k.splits import SplitLike, open_splits
lazy from sep28k.audio import AudioLike
lazy from sep28k.audit.acoustic import cluster_speakers
lazy from sep28k.encoders import Encoder, get_encoder
lazy from sep28k.filters import FiltersLike
lazy from sep28k.release import ReleaseLike


def audit(
    target: SplitLike = None,
    *,
    release: ReleaseLike = None,
    filters: FiltersLike = None,
    audio: AudioLike | None = None,
    encoder: Encoder | None = None,
    column: str | None = None,
) -> Audit:
    """Check a split for leaks and imbalance.

    Args:
        target: A config's name, your own split as for `open_split`, or None for the default config.
        release: The release that holds the clips. None is the official one.
        filters: Filters to apply to every part.
        audio: One or more directories of audio. If given, voices are also clustered from all of
            the release's clips in it, independently of the speaker labels.
        encoder: The speaker encoder for `audio`. It must have the scale of ECAPA, the default.
        column: The column of parts in your table.

    Returns:
        The findings as JSON data. `passed` is true only if the checks could be made and found no
        leak, and `verdict` says what that rests on.

    Raises:
        InputError: If the split cannot be read, or `audio` has no usable clip.

    Example:
        >>> audit("sep28k_x2")["passed"]
        True
    """
    if audio is not None:
        encoder = encoder or get_encoder("ecapa")
    splits = open_splits(target, release=release, filters=filters, column=column)
    first = next(iter(splits.values()))
    voices = None
    if audio is not None and encoder:
        voices = cluster_speakers(first.release.clips(), audio, encoder)
    findings = {name: audit_split(split, voices) for name, split in splits.items()}
    result: Audit = {
        "format": "sep28k-audit",
        "version": 1,
        "target": first.name if len(splits) == 1 else first.family_name,
        "release": first.release.version,
        "notes": list(first.notes),
        **max(findings.values(), key=lambda found: (not found["passed"], len(found["leaks"]))),
        "corpus": describe_corpus(first.release.read_main_clips()),
    }
    if len(splits) > 1:
        result["shows"] = findings
        result["leaks"] = [
            f"{show}: {leak}" for show in findings for leak in findings[show]["leaks"]
        ]
    return result
