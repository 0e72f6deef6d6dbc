"""Simulate podcasts from LibriSpeech clips, whose true speakers are known.

Half of the speakers are for development. The other half are held out, and are only scored.
"""

import io
from dataclasses import dataclass

import av
import numpy as np
import pandas as pd

from judge import hash_name
from sep28k.audio import encode_wav, read_audio
from sep28k.audio.probe import probe_files
from sep28k.corpus import SAMPLE_RATE, read_corpus
from sep28k.features import embed
from sep28k.io import atomic, settings

#: Container, codec, sample rate and bit rate.
CODECS = {"mp3": ("mp3", "libmp3lame", 16000, 24000), "phone": ("ogg", "libopus", 8000, 10000)}
CONDITIONS = ("clean", *CODECS)
#: The seeds of the corpora that are reported.
SEEDS = range(100, 130)
#: The range of an episode's clips at full length. SEP-28k's episodes have 73 on average.
FULL_LENGTH = (40, 300)


@dataclass(frozen=True)
class ClipPool:
    """`clips` has speaker and session; `embeddings[condition]` has a row for each clip."""

    clips: pd.DataFrame
    embeddings: dict


def load_pool(librispeech, encoder, held_out, conditions=CONDITIONS):
    """Embed the clips of one half of the speakers, under each of the codec `conditions`."""
    speakers = sorted((path.name for path in librispeech.iterdir()), key=hash_name)
    half = len(speakers) // 2
    selected = speakers[half:] if held_out else speakers[:half]
    files = [file for speaker in selected for file in sorted((librispeech / speaker).iterdir())]
    clips = pd.DataFrame([f.stem.split("-")[:2] for f in files], columns=["speaker", "session"])
    embeddings = {}
    for condition in conditions:
        paths = [str(transcode_clip(file, condition).absolute()) for file in files]
        probes = probe_files(paths)
        digests = [probes[path].digest for path in paths]
        audio = pd.DataFrame({"clip_id": paths, "path": paths, "digest": digests})
        embeddings[condition] = embed(audio, encoder)
    return ClipPool(clips, embeddings)


def transcode_clip(file, condition):
    """Return the path of a cached copy of `file` that has passed through a codec."""
    if condition == "clean":
        return file
    path = settings.get_cache_root() / "simulation" / condition / f"{file.stem}.wav"
    if not path.exists():
        container, codec, rate, bit_rate = CODECS[condition]
        frame = av.AudioFrame.from_ndarray(read_audio(file)[None], "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        with av.open(buffer := io.BytesIO(), "w", container) as output:
            stream = output.add_stream(codec, rate, layout="mono", bit_rate=bit_rate)
            output.mux([*stream.encode(frame), *stream.encode(None)])
        atomic.write_bytes(path, encode_wav(read_audio(f"clip.{container}", buffer.getvalue())))
    return path


def extend_embeddings(pool, condition, rows, count, rng):
    """Return `count` embeddings of the voice at `rows`, which has too few real clips.

    Each new one is the mean of `rows` plus the deviation of another clip of the pool from the mean
    of its own recording session.
    """
    embeddings = pool.embeddings[condition]
    sessions = pd.DataFrame(embeddings).groupby([pool.clips["speaker"], pool.clips["session"]])
    deviations = embeddings - sessions.transform("mean").to_numpy()
    others = np.setdiff1d(np.arange(len(embeddings)), rows)
    drawn = rng.choice(others, max(count - len(rows), 0), replace=False)
    return np.concatenate([embeddings[rows], embeddings[rows].mean(axis=0) + deviations[drawn]])


def simulate_corpus(pool, seed, table="full", full_length=False):
    """Return a corpus, its embeddings and the truth. No LibriSpeech clip is used twice.

    There are three shows of four episodes. One has two hosts, one host visits another show, and
    a guest returns. Hosts have 20 to 70% of an episode. Each appearance has its own codec, and
    the speaker's next recording session. `table` is "full", "wrong" (a quarter of the speaker
    counts are off by one, and no guest is named) or "none". With `full_length`, each episode is
    extended to the length of a real one.
    """
    rng = np.random.default_rng(seed)
    people = list(rng.permutation(pool.clips["speaker"].unique()))
    by_session = pool.clips.sort_values("session", kind="stable")
    unused = {person: list(by_session.index[by_session["speaker"] == person]) for person in people}
    shows = {"A": people[:1], "B": people[1:2], "C": people[2:4]}
    clips, episodes, embeddings = [], [], []
    for episode, guest in enumerate([*people[4:], people[0], people[4]]):
        show = "ABC"[episode % 3]
        hosts = shows[show]
        host_share, host_count = rng.uniform(0.2, 0.7), int(rng.integers(6, 11))
        guest_count = round(host_count * len(hosts) * (1 - host_share) / host_share)
        counts = dict.fromkeys(hosts, host_count)
        counts[guest] = min(guest_count, 10 if guest in people[:4] else 25, len(unused[guest]))
        scale = rng.integers(*FULL_LENGTH) / sum(counts.values()) if full_length else 1
        for person, count in counts.items():
            condition = rng.choice(list(pool.embeddings))
            if not (rows := [unused[person].pop() for _ in unused[person][:count]]):
                continue
            voice = pool.embeddings[condition][rows]
            if full_length:
                voice = extend_embeddings(pool, condition, rows, round(scale * count), rng)
            embeddings.append(voice)
            clips += [(show, episode, person, person in hosts)] * len(voice)
        error = rng.choice([-1, 1]) if table == "wrong" and rng.random() < 0.25 else 0
        episodes.append(
            {"Show": show, "EpId": episode, "num_spk": len(counts) + error}
            | {"host": ", ".join(f"Reader {host}" for host in hosts)}
            | {"guest": f"Reader {guest}" if table == "full" else ""}
        )

    truth = pd.DataFrame(clips, columns=["Show", "EpId", "true_speaker", "true_host"])
    truth["ClipId"] = range(len(truth))
    start = rng.permutation(len(truth)) * 4 * SAMPLE_RATE
    labels = truth[["Show", "EpId", "ClipId"]].assign(
        Start=start, Stop=start + 3 * SAMPLE_RATE, Block=0
    )
    corpus = read_corpus(labels, None if table == "none" else pd.DataFrame(episodes))
    return corpus, np.concatenate(embeddings), truth
