"""Compare `--method linked` with `--method paper`: accuracy on simulated podcasts, and speed.

python benchmarks/speakers.py accuracy --librispeech DIR   (DIR/SPEAKER/SPEAKER-SESSION-*.*)
python benchmarks/speakers.py speed
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from judge import match_labels
from podcasts import FULL_LENGTH, SEEDS, load_pool, simulate_corpus
from record import record_measurement
from sep28k.corpus import read_corpus
from sep28k.encoders import get_encoder
from sep28k.speakers import label_embeddings

METHODS = ("linked", "paper")
TABLES = {"full": "Correct", "wrong": "Faulty", "none": "None"}
#: Full-length corpora are six times as large, so fewer are simulated.
LENGTHS = {"Short": SEEDS, "Full": SEEDS[:10]}


def score_simulation(pool, seed, table, full_length):
    """Return each method's share of wrong clips, and then each method's host flag accuracy."""
    corpus, embeddings, truth = simulate_corpus(pool, seed, table, full_length)
    clip_ids = corpus.clips["clip_id"]
    labels = [label_embeddings(corpus, clip_ids, embeddings, method=m).table for m in METHODS]
    return [
        *(1 - match_labels(truth["true_speaker"], found["speaker"]).mean() for found in labels),
        *((found["is_host"] == truth["true_host"]).fillna(False).mean() for found in labels),
    ]


def measure_accuracy(args):
    pool = load_pool(args.librispeech, get_encoder("ecapa"), held_out=True)
    rows = []
    for length, seeds in LENGTHS.items():
        for table, title in TABLES.items():
            scores = [score_simulation(pool, seed, table, length == "Full") for seed in seeds]
            rows.append([length, title, *(f"{share:.1%}" for share in np.mean(scores, axis=0))])
    headers = ["Episodes", "Episode table", "Wrong clips, `linked`", "Wrong clips, `paper`"]
    record_measurement(
        "speakers",
        "Labelling known voices",
        "python benchmarks/speakers.py accuracy --librispeech DIR",
        "Podcasts are simulated from 14 LibriSpeech speakers that were held out from development, "
        f"with mixed codecs, and embedded with ECAPA. The {len(LENGTHS['Short'])} corpora of short "
        f"episodes use only real clips. The {len(LENGTHS['Full'])} corpora of full-length episodes "
        f"have {FULL_LENGTH[0]} to {FULL_LENGTH[1]} clips per episode; their additional embeddings "
        "are a voice's mean plus the deviation of another real clip. A clip is wrong if it is "
        "misassigned under the best one-to-one matching of voices to speakers. A faulty episode "
        "table names no guest, and a quarter of its speaker counts are wrong.",
        ([*headers, "Host flag, `linked`", "Host flag, `paper`"], rows, 2),
    )


def generate_corpus(clip_count):
    """Return eight shows of 73-clip episodes, as in SEP-28k, and uncentred embeddings."""
    rng = np.random.default_rng(0)
    episode, clip = np.divmod(np.arange(clip_count), 73)
    episodes = np.arange(episode.max() + 1)
    is_host = rng.random(clip_count) < 0.3
    guest = 8 + rng.integers(0, 4 * len(episodes), len(episodes))
    person = np.where(is_host, episode % 8, guest[episode])
    embeddings = 2 + rng.standard_normal((person.max() + 1, 256), np.float32)[person]
    sessions = rng.standard_normal((2 * len(episodes), 256), np.float32)
    embeddings += 0.5 * sessions[2 * episode + is_host]
    embeddings += 1.25 * rng.standard_normal(embeddings.shape, np.float32)
    clips = {"Show": episode % 8, "EpId": episode, "ClipId": clip, "speaker": is_host * 1}
    offsets = {"Start": clip * 48000, "Stop": (clip + 1) * 48000}
    listing = {"Show": episodes % 8, "EpId": episodes, "host": episodes % 8, "num_spk": 2}
    return read_corpus(pd.DataFrame(clips | offsets), pd.DataFrame(listing)), embeddings


def measure_speed(args):
    corpus, embeddings = generate_corpus(args.clips)
    durations = []
    for method in METHODS:
        start = time.perf_counter()
        label_embeddings(corpus, corpus.clips["clip_id"], embeddings, method=method, centred=False)
        durations.append(f"{time.perf_counter() - start:.1f} s")
    record_measurement(
        "speakers-speed",
        "Labelling speakers from embeddings",
        "python benchmarks/speakers.py speed",
        "The embeddings are generated, in episodes of SEP-28k's mean size. They are not centred, "
        "so `linked` makes both of its passes, as it does with GE2E.",
        (["Clips", "`linked`", "`paper`"], [[args.clips, *durations]]),
        timed=True,
    )


if __name__ == "__main__":
    commands = {"accuracy": measure_accuracy, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=commands)
    parser.add_argument("--librispeech", type=Path)
    parser.add_argument("--clips", type=int, default=28177)
    arguments = parser.parse_args()
    commands[arguments.measurement](arguments)
