"""Score the shipped speaker labels and configs against ECAPA, which had no part in making them.

python benchmarks/labels.py --audio CLIPS [--json metadata/accuracy.json] [--figures docs/images]

`--embeddings FILE` reads the clips' ECAPA embeddings from an .npz file with `clip_id` and
`embedding`, instead of computing them.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import label_figures
from judge import build_reference, match_labels, score_labels
from record import record_measurement
from sep28k.audio import find_audio
from sep28k.audit import AcousticVoices
from sep28k.audit.acoustic import embed_noise
from sep28k.audit.leaks import count_clips_in_train, get_known_speakers
from sep28k.encoders import get_encoder
from sep28k.features import embed
from sep28k.release import load_previous_speakers, load_shipped_speakers, open_release
from sep28k.sources import official_corpus
from sep28k.speakers import label_embeddings
from sep28k.splits import open_split

COMMAND = "python benchmarks/labels.py --audio CLIPS"
HALVES = ("development", "held_out")
TITLES = {
    "published": "Published",
    "previous": "Dataset 1.1.0 (GE2E, 3,942 clips)",
    "ours": "Shipped (GE2E)",
    "linked_with_ecapa": "`linked` with ECAPA, judging itself",
    "paper_with_ecapa": "`paper` with ECAPA",
}
RECORDED_CONFIGS = (
    *("sep28k_x2", "sep28k_x", "sep28k_e", "sep28k_t", "sep28k_d", "sep12k"),
    *("sep28k_e_rebuilt", "sep28k_t_rebuilt", "sep28k_d_rebuilt", "sep12k_rebuilt"),
)


def format_share(share):
    return None if share is None else f"{share:.1%}"


def score_labellings(corpus, clip_ids, embeddings, reference):
    """Return every labelling's scores by half of the episodes, and the shipped one's by show."""
    speakers = {
        "previous": load_previous_speakers(),
        "ours": load_shipped_speakers(),
        "linked_with_ecapa": label_embeddings(corpus, clip_ids, embeddings),
        "paper_with_ecapa": label_embeddings(corpus, clip_ids, embeddings, method="paper"),
    }
    published = {
        "speaker": reference["published_speaker"],
        "is_host": reference["published_is_host"],
    }
    tables = {"published": pd.DataFrame(published)}
    tables |= {name: labels.get_labels(reference) for name, labels in speakers.items()}

    def score_subset(is_selected, names):
        selected = {name: tables[name][is_selected] for name in names}
        return {
            name: score_labels(reference[is_selected], table["speaker"], table["is_host"])
            for name, table in selected.items()
        }

    subsets = {"all": reference["half"].notna()} | {h: reference["half"] == h for h in HALVES}
    is_correct = pd.Series(match_labels(reference["voice"], tables["ours"]["speaker"]))
    by_doubt = is_correct.groupby(tables["ours"]["speaker_doubtful"].to_numpy(bool))
    return {
        "labels": {name: score_subset(mask, tables) for name, mask in subsets.items()},
        "by_show": {
            show: score_subset(reference["show"] == show, ("published", "ours"))
            for show in sorted(reference["show"].unique())
        },
        "by_doubt": {
            "doubtful" if is_doubtful else "confident": {"clips": len(own), "matched": own.mean()}
            for is_doubtful, own in by_doubt
        },
    }


def measure_config_leaks(clips, reference):
    """Return the share of each part's clips whose voice is in training, by labels and by ECAPA."""
    clips = clips.merge(reference[["clip_id", "voice", "half"]], on="clip_id", how="left")
    part = clips["split"]
    by_labels = count_clips_in_train(get_known_speakers(clips), part, "train")
    by_ecapa = count_clips_in_train(clips["voice"], part, "train")
    groups = {name: [name] for name in by_labels}
    if "train" not in set(part):
        groups["folds"] = list(by_labels)

    def sum_counts(counts, names):
        parts = [counts[name] for name in names if name in counts]
        total = sum(each["clips"] for each in parts)
        return total, sum(each["clips_in_train"] for each in parts) / total if total else None

    leaks = {}
    for name, names in groups.items():
        judged_count, share = sum_counts(by_ecapa, names)
        leaks[name] = {
            "clips": int(part.isin(names).sum()),
            "by_labels": sum_counts(by_labels, names)[1],
            "judged_clips": judged_count,
            "by_ecapa": share,
        }
        for half in HALVES if "train" in set(part) else ():
            voice = clips["voice"].where((clips["half"] == half) | (part == "train"))
            counts = count_clips_in_train(voice, part, "train")
            leaks[name][f"by_ecapa_{half}"] = sum_counts(counts, names)[1]
    return leaks


def record_labels(result):
    scores, doubt = result["labels"], result["by_doubt"]
    within, across, strangers = result["top_speaker"]["median_cosine"].values()
    pitch = result["hestutters_pitch"]
    label_rows = [
        [title]
        + [
            format_share(scores[subset][name][metric])
            for metric in ("host_flag", "matched")
            for subset in ("all", "held_out")
        ]
        for name, title in TITLES.items()
    ]
    show_rows = [
        [
            *(show, format_share(result["audio_share"][show]), own["ours"]["clips"]),
            *(format_share(own[name]["host_flag"]) for name in ("published", "ours")),
            format_share(own["ours"]["matched"]),
        ]
        for show, own in result["by_show"].items()
    ]
    record_measurement(
        "host-flag",
        "Speaker labels",
        COMMAND,
        "The reference is the voices that `sep28k audit --audio` clusters with ECAPA, so it is "
        f"model-labelled too. It covers {scores['all']['ours']['clips']:,} of the "
        f"{result['clips_with_audio']:,} clips with audio. The host flag is scored in the six "
        "shows that list one host, who is taken to be the voice in the most episodes. *Matched* is "
        "the accuracy under the best one-to-one matching of labels to voices. The method was tuned "
        "on half of the episodes, chosen by a hash, and the other half was held out. Matched "
        f"accuracy is {doubt['confident']['matched']:.1%} for confident clips, and "
        f"{doubt['doubtful']['matched']:.1%} for the {doubt['doubtful']['clips']:,} doubtful "
        "ones. The reference finds no recurring voice in the few clips of StutteringIsCool, so the "
        "host flags of that show say nothing.\n\nTwo clips of the largest published speaker "
        "have a median cosine similarity of "
        f"{within:.2f} within an episode and {across:.2f} across episodes; clips of different "
        f"shows have {strangers:.2f}. HeStutters has a female host and male guests. The median "
        f"pitch of its published host is {pitch['published host']:.0f} Hz, and that of our host "
        f"is {pitch['our host']:.0f} Hz.",
        (
            ["Labels", "Host flag", "Host flag, held out", "Matched", "Matched, held out"],
            label_rows,
        ),
        (
            [
                "Show",
                "Has audio",
                "Clips scored",
                "Published host flag",
                "Our host flag",
                "Matched",
            ],
            show_rows,
        ),
    )


def record_leaks(result):
    columns = ("by_labels", "by_ecapa", "by_ecapa_held_out")
    rows = [
        [f"`{config}`", part, leak["clips"], *(format_share(leak.get(name)) for name in columns)]
        for config in RECORDED_CONFIGS
        for part in ("test", "validation", "folds")
        if (leak := result["leak"][config].get(part))
    ]
    record_measurement(
        "leak",
        "The leak that remains",
        COMMAND,
        "The table gives the share of a split's clips whose voice is also in training, or for "
        "folds in another fold, as `sep28k audit CONFIG --audio CLIPS` prints it. The share by "
        "ECAPA is among the clips that it assigns to a voice. It includes ECAPA's own errors, and "
        "it misses voices in training clips without audio. One clip puts a voice in training, so "
        "the shares are high where a test split consists of a few hosts, as in `sep28k_t_rebuilt` "
        "and `sep28k_d_rebuilt`. The last column counts only the "
        "episodes that were held out while the labelling was tuned. `metadata/accuracy.json` has "
        "every config.",
        (["Config", "Split", "Clips", "By our labels", "By ECAPA", "By ECAPA, held out"], rows, 2),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audio", type=Path, required=True)
    for option in ("--embeddings", "--json", "--figures"):
        parser.add_argument(option, type=Path)
    args = parser.parse_args()

    corpus, release, encoder = official_corpus(), open_release(), get_encoder("ecapa")
    all_clips = corpus.clips.query("not supplement")
    clips = all_clips.merge(find_audio(args.audio, all_clips).require_usable(), on="clip_id")
    if args.embeddings:
        stored = np.load(args.embeddings)
        rows = pd.Series(range(len(stored["clip_id"])), stored["clip_id"])[clips["clip_id"]]
        embeddings = stored["embedding"][rows].astype(np.float32)
    else:
        embeddings = embed(clips, encoder)
    labels = load_shipped_speakers().get_labels(all_clips)[["clip_id", "speaker", "is_host"]]
    all_clips, clips = all_clips.merge(labels), clips.merge(labels)
    voices = AcousticVoices.from_embeddings(clips, embeddings, embed_noise(encoder))
    reference = build_reference(corpus, voices)

    configs = [c for c, parts in release.configs.items() if len(parts) > 1 and "fluency" not in c]
    has_audio = all_clips["clip_id"].isin(clips["clip_id"])
    result = {
        "clips_with_audio": len(clips),
        "audio_share": has_audio.groupby(all_clips["show"]).mean().to_dict(),
        **score_labellings(corpus, clips["clip_id"], embeddings, reference),
        "leak": {
            config: measure_config_leaks(open_split(config).stack_parts(), reference)
            for config in configs
        },
        "top_speaker": label_figures.describe_top_speaker(clips, embeddings, reference),
        "hestutters_pitch": label_figures.compare_pitch(clips),
    }
    record_labels(result)
    record_leaks(result)
    if args.json:
        rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 4))
        args.json.write_text(json.dumps(rounded, indent=1) + "\n")
    if args.figures:
        for name, figure in {
            "pair-cosines": label_figures.plot_pair_cosines(clips, embeddings),
            "host-cosines": label_figures.plot_host_cosines(clips, embeddings, reference),
            "host-labels": label_figures.plot_host_labels(all_clips),
        }.items():
            figure.savefig(args.figures / f"{name}.png", dpi=120)


if __name__ == "__main__":
    main()
