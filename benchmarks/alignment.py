"""Measure the alignment of re-edited episodes, and the detection of misaligned clips.

    python benchmarks/alignment.py --data DATA [--tuning]

DATA has clips/, librispeech/ and fluencybank_levels.npz. `simulated_episodes.py` splits it in two.
"""

import argparse
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np

from record import record_measurement
from sep28k.audio.pauses import (
    CLIP_FRAMES,
    classify_clips,
    compute_clip_evidence,
    compute_start_odds,
)
from sep28k.audio.shifts import find_shifts
from simulated_episodes import SHIFTED_INTERVIEW, EpisodeSimulator

TOLERANCE_FRAMES = 6
#: Each edit is at the front or anywhere among the clips, and adds (+) or removes (-) audio.
EDITS = (
    "front+",
    "front-",
    "middle+",
    "middle-",
    "front+ middle+",
    "front+ middle-",
    "middle+ middle-",
)


def generate_episodes(simulator, rng):
    """Yield (kind, key, episode, the starts given to the aligner, the starts of real clips)."""
    episodes = {key: value for key, value in simulator.episodes.items() if key != SHIFTED_INTERVIEW}
    podcasts = {key: value for key, value in episodes.items() if key[0] != "FluencyBank"}
    for key, (starts, clips) in episodes.items():
        real_starts = np.array([*clips])
        if key[0] == "FluencyBank" and len(real_starts) >= 40:
            for _ in range(3):
                episode = simulator.build_episode(clips, starts[-1], rng)
                yield "Interviews", key, episode, real_starts, real_starts
                subset = np.sort(rng.choice(real_starts, 40, replace=False))
                yield "Interviews, 40 clips", key, episode, subset, subset
        elif key in podcasts and len(real_starts) >= 25:
            episode = simulator.build_episode(clips, starts[-1], rng)
            yield "Podcasts, real clips alone", key, episode, real_starts, real_starts
            yield "Podcasts, most clips replaced", key, episode, starts, real_starts
    # Whole podcast episodes: each offset gets a real clip of the show, among more of its speech.
    for kind, sizes, count in (("Podcasts", range(100, 600), 10), ("Podcasts, 40 clips", [40], 20)):
        keys = [key for key, (starts, _) in podcasts.items() if len(starts) in sizes]
        for index in rng.permutation(len(keys))[:count]:
            show, starts = keys[index][0], podcasts[keys[index]][0]
            pool = [
                power
                for key, (_, episode_clips) in podcasts.items()
                if key[0] == show
                for power in episode_clips.values()
            ]
            starts = starts[np.diff(starts, append=np.inf) >= 250]
            drawn = (
                pool[index] for index in rng.choice(len(pool), len(starts), len(pool) < len(starts))
            )
            clips = dict(zip(starts, drawn, strict=True))
            episode = simulator.build_episode(clips, starts[-1], rng, pool)
            yield kind, keys[index], episode, starts, starts


def apply_edits(simulator, episode, starts, edits, rng):
    """Return the edited episode and each clip's new start, or NaN if an edit overlaps it."""
    new_starts = starts.astype(float)
    for edit in edits.split():
        # From 2 s to 10 minutes in all, evenly on a log scale.
        max_seconds = 600 / len(edits.split())
        size = int(np.exp(rng.uniform(np.log(2), np.log(max_seconds))) * 100)
        position = (
            0 if "front" in edit else int(rng.uniform(np.nanmin(new_starts), np.nanmax(new_starts)))
        )
        added = simulator.sample_speech(size, rng) if "+" in edit else episode[:0]
        removed = 0 if "+" in edit else min(size, len(episode) // 4)
        episode = np.concatenate([episode[:position], added, episode[position + removed :]])
        new_starts[(new_starts + CLIP_FRAMES > position) & (new_starts < position + removed)] = (
            np.nan
        )
        new_starts[new_starts >= position] += len(added) - removed
    return episode, new_starts


def locate_clips(odds, starts):
    """Return the frame at which `cut_episode` would cut each clip, or NaN."""
    located = starts + find_shifts(odds, starts).shifts
    return np.where((located >= 0) & (located + CLIP_FRAMES <= len(odds) + 1), located, np.nan)


def measure_edited_episodes(simulator, rng):
    counts, previous_odds = defaultdict(Counter), defaultdict(lambda: deque(maxlen=5))
    for kind, key, episode, starts, real_starts in generate_episodes(simulator, rng):
        count, is_counted = counts[kind], np.isin(starts, real_starts)
        odds = compute_start_odds(episode)
        count.update(
            episodes=1, changed=int((locate_clips(odds, starts) != starts)[is_counted].any())
        )
        for other in (odds for other_key, odds in previous_odds[kind] if other_key != key):
            accepted = np.isfinite(locate_clips(other, starts)[is_counted])
            count.update(offered=len(accepted), accepted=accepted.sum())
        previous_odds[kind].append((key, odds))
        for edits in EDITS:
            audio, new_starts = apply_edits(simulator, episode, starts, edits, rng)
            located, new_starts = (
                locate_clips(compute_start_odds(audio), starts)[is_counted],
                new_starts[is_counted],
            )
            is_correct = np.abs(located - new_starts) <= TOLERANCE_FRAMES
            is_wrong = np.isfinite(located) & ~is_correct
            count.update(clips=len(new_starts), intact=np.isfinite(new_starts).sum())
            count.update(is_correct=is_correct.sum(), is_wrong=is_wrong.sum())
    headers = (
        "Episodes",
        "Recovered",
        "Wrong",
        "Accepted from other audio",
        "Unedited but changed",
    )
    return headers, [
        (
            kind,
            f"{count['is_correct'] / count['intact']:.1%}",
            f"{count['is_wrong'] / count['clips']:.2%}",
            f"{count['accepted'] / count['offered']:.2%}",
            f"{count['changed']}/{count['episodes']}",
        )
        for kind, count in sorted(counts.items())
    ]


def check_real_episodes(simulators, rng):
    """Describe which unedited episodes are flagged by their clips, and shifted when simulated."""
    flagged, changed, total = [], [], 0
    for simulator in simulators:
        for key, (starts, clips) in simulator.episodes.items():
            real_starts, total = np.array([*clips]), total + 1
            if (classify_clips(compute_clip_evidence(np.array([*clips.values()]))) < 0).any():
                flagged.append(" ".join(key))
            shifts = (
                locate_clips(
                    compute_start_odds(simulator.build_episode(clips, starts[-1], rng)), real_starts
                )
                - real_starts
            )
            if (shifts != 0).any():
                known_shifts = shifts[np.isfinite(shifts)]
                description = (
                    f"{np.median(known_shifts) / 100:+.2f} s" if len(known_shifts) else "excluded"
                )
                changed.append(f"{' '.join(key)} ({description})")
    return (
        f"Of {total} real, unedited episodes, the check of cut clips flags "
        f"{', '.join(flagged) or 'none'}, and the alignment of whole episodes changes "
        f"{', '.join(changed) or 'none'}."
    )


def measure_misaligned_clips(simulator, rng):
    """Describe how often all clips of an episode are excluded if all are misaligned."""
    pool = [clip for _, clips in simulator.episodes.values() for clip in clips.values()]
    rotated = np.array([np.roll(clip, rng.integers(CLIP_FRAMES)) for clip in pool])
    evidence = compute_clip_evidence(rotated)
    shares = {
        count: np.mean(
            [(classify_clips(rng.choice(evidence, count)) < 0).all() for _ in range(500)]
        )
        for count in (5, 10, 20, 40)
    }
    listed = ", ".join(
        f"in {share:.0%} of episodes with {count} clips" for count, share in shares.items()
    )
    return f"If all cut clips of an episode are misaligned, all are excluded {listed}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true", help="use the half that was tuned on")
    args = parser.parse_args()
    simulator, rng = EpisodeSimulator(args.data, not args.tuning), np.random.default_rng(0)
    table = measure_edited_episodes(simulator, rng)
    halves = [simulator, *[EpisodeSimulator(args.data, held_out=False)] * simulator.held_out]
    summary = f"{measure_misaligned_clips(simulator, rng)} {check_real_episodes(halves, rng)}"
    method = (
        "Held-out episodes are simulated as 10 ms levels, from real clips with other speech "
        "between them. Each gets one or two insertions or deletions of up to 10 minutes in total. "
        "*Recovered* is the share of intact clips that are located within 60 ms. *Wrong* is the "
        "share of all clips that are cut anywhere else. The last two columns count the clips that "
        "are accepted from a different recording, and the unedited episodes in which any clip is "
        f"shifted or excluded. {summary}"
    )
    print(summary)
    record_measurement(
        "alignment", "Alignment", "python benchmarks/alignment.py --data DATA", method, table
    )


if __name__ == "__main__":
    main()
