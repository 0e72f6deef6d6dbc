"""Run the checks that a split allows, and give a verdict that says what it rests on."""

from collections.abc import Iterator, Mapping

import pandas as pd

from sep28k.audit import leaks
from sep28k.audit.findings import AcousticLeaks, Checks, Findings, TrainOverlap, Verdict
from sep28k.splits import Split
lazy from sep28k.audit.acoustic import AcousticVoices

#: Acoustic voices are model-labelled too, so a smaller share of clips is no proof of a leak.
ACOUSTIC_TOLERANCE = 0.02


def audit_split(split: Split, voices: AcousticVoices | None = None) -> Findings:
    """Describe the parts of `split` and run every check, also by the acoustic `voices`."""
    clips, checks = _run_checks(split, voices)
    statistics = leaks.describe_parts(clips, split.release.labels.types)
    balance = leaks.compute_rate_gaps(statistics)
    return {"splits": statistics, "balance": balance, **checks, **_judge_checks(clips, checks)}


def get_verdict(split: Split) -> Verdict:
    """Return the audit's verdict without audio, as every result carries it."""
    return _judge_checks(*_run_checks(split, None))


def _run_checks(split: Split, voices: AcousticVoices | None) -> tuple[pd.DataFrame, Checks]:
    """Return the clips of all parts, under the user's names for those, and what they share."""
    clips, names = split.stack_parts(), dict(split.original_part_names)
    clips["split"], train = clips["split"].replace(names), names.get("train", "train")
    speaker = leaks.get_known_speakers(clips)
    return clips, {
        "voice_in_train": leaks.count_clips_in_train(speaker, clips["split"], train),
        "shared_voices": leaks.count_shared_voices(speaker, clips["split"]),
        "shared_groups": leaks.count_shared_groups(clips),
        "shared_episodes": leaks.count_shared_episodes(clips),
        "shared_audio": leaks.count_shared_audio(clips),
        "acoustic": voices.measure_leaks(clips, train) if voices else None,
    }


def _judge_checks(clips: pd.DataFrame, checks: Checks) -> Verdict:
    """Turn the counts into a verdict."""
    found, obstacles = list(_list_leaks(checks)), list(_list_obstacles(clips, checks["acoustic"]))
    evidence = list(_list_evidence(clips, checks["acoustic"]))
    has_speakers = checks["shared_voices"]["clips"] > 0
    if found:
        verdict = f"Leak: {'; '.join(found)}."
        if shares := _format_train_overlap(checks["voice_in_train"], 0):
            verdict += f" The voice is in training for {shares}."
        elif has_speakers and not checks["shared_voices"]["voices"]:
            verdict += " No labelled voice is in more than one split."
    elif obstacles:
        verdict = f"Not checked: {'; '.join(obstacles)}."
    elif clips["split"].nunique() < 2:
        verdict = "All clips are in one split, so there is nothing to compare."
    else:
        outcome = "No leak found" if has_speakers or checks["acoustic"] else "No episode is shared"
        verdict = f"{outcome}. That rests on {'; '.join(evidence)}."
    if len(clips) and not has_speakers:
        verdict += " Speakers are unknown."
    passed = not (found or obstacles)
    return {"leaks": found, "passed": passed, "rests_on": evidence, "verdict": verdict}


def _format_train_overlap(parts: Mapping[str, TrainOverlap], tolerance: float) -> str:
    """Describe the parts in which a share of clips above `tolerance` has a training voice."""
    if len(parts) > 2:  # Folds are reported together.
        total, shared = (
            sum(part[k] for part in parts.values()) for k in ("clips", "clips_in_train")
        )
        parts = {"the evaluated": {"clips": total, "clips_in_train": shared}}
    shares = {name: part["clips_in_train"] / part["clips"] for name, part in parts.items()}
    return " and ".join(f"{s:.1%} of {name} clips" for name, s in shares.items() if s > tolerance)


def _list_leaks(checks: Checks) -> Iterator[str]:
    """Yield a phrase for each kind of leak that was found."""
    counts = {
        "voices in more than one split": len(checks["shared_voices"]["voices"]),
        "groups of voices that may be one person, in more than one split": len(
            checks["shared_groups"]["voices"]
        ),
        "episodes without speaker labels in more than one split": len(
            checks["shared_episodes"]["voices"]
        ),
        "clips in more than one split": checks["shared_audio"]["repeated"],
        "pairs of clips that share audio across splits": checks["shared_audio"]["pairs"],
    }
    yield from (f"{kind}: {count:,}" for kind, count in counts.items() if count)
    if acoustic := checks["acoustic"]:
        outside_count, clip_count = acoustic["all"]["clips_outside"], acoustic["all"]["clips"]
        if shares := _format_train_overlap(acoustic["in_train"], ACOUSTIC_TOLERANCE):
            yield f"by the audio, the voice is in training for {shares}"
        elif outside_count > ACOUSTIC_TOLERANCE * clip_count:
            yield f"clips outside their acoustic voice's split: {outside_count / clip_count:.1%}"


def _list_evidence(clips: pd.DataFrame, acoustic: AcousticLeaks | None) -> Iterator[str]:
    """Yield a phrase for each kind of evidence that the checks used or lacked."""
    has_speaker, offset_count = leaks.get_known_speakers(clips).notna(), clips["start"].count()
    if has_speaker.any():
        doubtful_count = clips["speaker_doubtful"].isin([True]).sum()
        doubtful = f", {doubtful_count:,} of them doubtful" if doubtful_count else ""
        yield f"the speaker labels of {has_speaker.sum():,} clips{doubtful}"
    if episode_only_count := (~has_speaker & leaks.get_known_episodes(clips).notna()).sum():
        yield (
            f"the episodes of {episode_only_count:,} clips without a speaker, which cannot show a "
            "voice that is in two episodes"
        )
    if offset_count:
        yield f"the offsets of {offset_count:,} clips"
    if offset_count < len(clips):
        yield f"no check for shared audio in {len(clips) - offset_count:,} clips without offsets"
    if acoustic:
        yield f"the voices clustered from the audio of {acoustic['all']['clips']:,} clips"


def _list_obstacles(clips: pd.DataFrame, acoustic: AcousticLeaks | None) -> Iterator[str]:
    """Yield the reasons why finding no leak would mean nothing."""
    if clips.empty:
        yield "no clip passes the filters"
    if clips["split"].nunique() < 2:
        return
    if acoustic and acoustic["unheard"]:
        yield f"the audio has no clear voice for {', '.join(acoustic['unheard'])}"
    is_unknown = leaks.get_known_speakers(clips).isna() & leaks.get_known_episodes(clips).isna()
    if is_unknown.any() and not acoustic:
        yield (
            f"{is_unknown.sum():,} clips have neither a speaker nor an episode; build with "
            "--speaker-column, or audit with --audio"
        )
