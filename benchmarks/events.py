"""The shipped detector's events: against clinicians, against clip labels, and in fluent speech.

Use `--part validation` to judge a change, and the test data once, for a finished detector.
"""

import argparse
import tempfile
from itertools import batched, combinations
from pathlib import Path

import numpy as np
import soundfile

from clinicians import compute_frame_f1, mark_frames, read_clinician_masks
from record import record_measurement
from sep28k.audio import find_audio, read_audio
from sep28k.baselines.best import detect, load_detector
from sep28k.baselines.best.events import find_events
from sep28k.baselines.registry import SHIPPED_DETECTOR
from sep28k.corpus import SAMPLE_RATE, get_task
from sep28k.features import stream
from sep28k.release import open_release

COMMAND = "python benchmarks/events.py --audio CLIPS --fluencybank DIR --casa DIR --data DATA"
JOINED_CLIP_COUNT = 500
METHOD = (
    "The first table compares the shipped detector's events, other than interjections, with those "
    "of CASA's three clinicians on FluencyBank. A frame of 40 ms is stuttered if two clinicians "
    "marked it, and clips are scored one by one. The settings of the events were chosen on the "
    "training and validation interviews. For the second table, {clip_count} `sep28k_x2` {part} "
    "clips were joined into one recording. *Recall* is the share of labelled clips with an event "
    "of that type, with the default hop of 3 s and with 1.5 s. *Precision* is the share of events "
    "in a clip with that label, and *any vote* the share in a clip with a vote for it. False "
    "events are counted in the {fluent_minutes:.0f} minutes of fluent clips among these, and in "
    "{read_minutes:.0f} minutes of LibriSpeech. The settings were chosen on its other "
    "14 speakers."
)


def predict_stuttered_frames(detector, usable, masks):
    """Yield each clip's mask of frames in any event but an interjection."""
    clips = zip(usable["clip_id"], stream(usable, detector.encoder), strict=True)
    for batch in batched(clips, 32, strict=False):
        clip_ids, features = zip(*batch, strict=True)
        for clip_id, scores in zip(clip_ids, detector.score_frames(features)[1], strict=True):
            events = find_events(scores, detector)
            intervals = [event[:2] for event in events if event.label != "interjection"]
            yield mark_frames(np.reshape(intervals, (-1, 2)), masks[clip_id].shape[1])


def compare_with_clinicians(detector, args, part):
    """Return the figures of one part of FluencyBank, by row name."""
    clips = open_release().splits("fluencybank_split")[part]
    masks = read_clinician_masks(args.casa, args.data / "labels/fluencybank_episodes.csv", clips)
    usable = find_audio(args.fluencybank, clips[clips["clip_id"].isin(masks)]).require_usable()
    predicted = np.concatenate(list(predict_stuttered_frames(detector, usable, masks)))
    clinicians = np.concatenate([masks[clip_id] for clip_id in usable["clip_id"]], axis=1)
    by_clip = [masks[clip_id].sum(axis=0) >= 2 for clip_id in usable["clip_id"]]
    expected = np.concatenate(by_clip)
    whole_clips = np.concatenate([np.full_like(mask, mask.any()) for mask in by_clip])
    agreement = np.mean([compute_frame_f1(*pair) for pair in combinations(clinicians, 2)])
    return {
        "Clips": f"{len(usable):,}",
        "Frame F1 of the events": f"{compute_frame_f1(expected, predicted):.2f}",
        "Their precision": f"{expected[predicted].mean():.2f}",
        "Their recall": f"{predicted[expected].mean():.2f}",
        "Frame F1 of always yes": f"{compute_frame_f1(expected, np.ones_like(expected)):.2f}",
        "Frame F1 of perfect clip decisions": f"{compute_frame_f1(expected, whole_clips):.2f}",
        "Frame F1 of one clinician against another": f"{agreement:.2f}",
        "Share of time stuttered, by the events": f"{predicted.mean():.0%}",
        "Share of time stuttered, by the clinicians": f"{expected.mean():.0%}",
    }


def join_clips(paths):
    """Return one recording, and each clip's start in seconds."""
    rng, waves = np.random.default_rng(0), [read_audio(path) for path in paths]
    recording, starts, stop = np.zeros(sum(map(len, waves)), np.float32), [], 0
    for wave in waves:
        # Cross-fades of random length keep the windows from lining up with the clips.
        fade = min(stop, len(wave), rng.integers(SAMPLE_RATE // 50, SAMPLE_RATE // 10))
        ramp, start = np.linspace(0, 1, fade), stop - fade
        wave = wave * (0.03 / wave.std())
        wave[:fade] = wave[:fade] * ramp + recording[start:stop] * (1 - ramp)
        stop = start + len(wave)
        recording[start:stop] = wave
        starts.append((start + fade / 2) / SAMPLE_RATE)
    return recording[:stop].clip(-1, 1), np.array(starts)


def detect_in_wave(detector, wave, **options):
    with tempfile.TemporaryDirectory() as directory:
        soundfile.write(path := Path(directory, "joined.wav"), wave, SAMPLE_RATE)
        return detect(detector, path, **options)


def count_events_by_clip(events, starts, labels):
    """Return the (clips, labels) counts of events, each in the clip that holds its midpoint."""
    counts = np.zeros((len(starts), len(labels)), int)
    midpoints = (events["start_seconds"] + events["stop_seconds"]) / 2
    np.add.at(counts, (np.searchsorted(starts, midpoints) - 1, events["type"].cat.codes), 1)
    return counts


def compare_with_labels(detector, args):
    """Return the table of events in joined clips and in LibriSpeech, and the values of `METHOD`."""
    clips, labels = open_release().splits("sep28k_x2")[args.part], list(detector.task.classes)
    clips = clips.merge(find_audio(args.audio, clips).require_usable()[["clip_id", "path"]])
    clips = clips.sample(JOINED_CLIP_COUNT, random_state=0).sort_values(["speaker", "clip_id"])
    wave, starts = join_clips(clips["path"])
    counts, overlapped_counts = (
        count_events_by_clip(detect_in_wave(detector, wave, hop=hop).events, starts, labels)
        for hop in (3, 1.5)
    )
    truth, votes = clips[labels].to_numpy(bool), clips[[f"{x}_votes" for x in labels]].to_numpy()
    is_fluent = get_task("binary").compute_targets(clips).truth[:, 0]
    fluent_minutes = is_fluent.mean() * len(wave) / SAMPLE_RATE / 60
    speakers = sorted((args.data / "librispeech").glob("*/"))[args.part == "test" :: 2]
    paths = [path for speaker in speakers for path in sorted(speaker.iterdir())]
    rates = detect_in_wave(detector, join_clips(paths)[0]).rates.iloc[0]
    read_rates = rates[[f"{label}_per_minute" for label in labels]].to_numpy(float)

    names = [label.replace("_", " ").capitalize() for label in labels]
    rows = [
        [
            name,
            f"{(counts[:, index] > 0)[truth[:, index]].mean():.0%}",
            f"{(overlapped_counts[:, index] > 0)[truth[:, index]].mean():.0%}",
            f"{(counts * truth)[:, index].sum() / counts[:, index].sum():.0%}",
            f"{(counts * (votes > 0))[:, index].sum() / counts[:, index].sum():.0%}",
            f"{counts[is_fluent, index].sum() / fluent_minutes:.1f}",
            f"{read_rates[index].sum():.2f}",
        ]
        for name, index in [*zip(names, range(len(names)), strict=True), ("All", slice(None))]
    ]
    headers = [
        *("Type", "Recall", "Recall, hop 1.5", "Precision", "Any vote"),
        *("False a minute, fluent clips", "False a minute, LibriSpeech"),
    ]
    return (headers, rows), {"fluent_minutes": fluent_minutes, "read_minutes": rates["minutes"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", type=Path, required=True)
    parser.add_argument("--fluencybank", type=Path, required=True, help="FluencyBank's clips")
    parser.add_argument("--casa", type=Path, required=True, help="a clone of mbzuai-nlp/CASA")
    parser.add_argument("--data", type=Path, required=True, help="has labels/ and librispeech/")
    parser.add_argument("--detector", type=Path, default=SHIPPED_DETECTOR)
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    args = parser.parse_args()
    detector, parts = load_detector(args.detector), dict.fromkeys(["validation", args.part])
    columns = [compare_with_clinicians(detector, args, part) for part in parts]
    headers = ["Measure", *(f"{part.capitalize()} interviews" for part in parts)]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    label_table, minutes = compare_with_labels(detector, args)
    method = METHOD.format(clip_count=JOINED_CLIP_COUNT, part=args.part, **minutes)
    record_measurement("events", "Events", COMMAND, method, (headers, rows), label_table)


if __name__ == "__main__":
    main()
