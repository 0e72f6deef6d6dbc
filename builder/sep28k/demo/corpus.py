"""Write a synthetic corpus: two tables in SEP-28k's shape, its audio, and its true speakers."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soundfile

from sep28k.audio import encode_wav
from sep28k.corpus import DYSFLUENCIES, RATER_COUNT, SAMPLE_RATE, UPSTREAM_NAMES
from sep28k.demo.speech import Voice, synthesize_utterance
from sep28k.io import PathLike, run_in_threads, validate_output_directory

SHOWS = ("SyntheticA", "SyntheticB", "SyntheticC", "SyntheticD")
_CLIP_SECONDS, _TURN_SECONDS = 3, 4
_TRUTH_COLUMNS = ["clip_id", "speaker", "is_host", "gender"]


class DemoCorpus(NamedTuple):
    """The paths of a synthetic corpus. `truth` has each clip's true speaker, role and gender."""

    labels: Path
    episodes: Path
    truth: Path
    audio: Path


@dataclass(frozen=True)
class _Person:
    name: str
    gender: str
    voice: Voice


def write_demo_corpus(
    directory: PathLike,
    episodes: int = 6,
    turns: int = 15,
    *,
    as_mp3_episodes: bool = False,
    overwrite: bool = False,
) -> DemoCorpus:
    """Write four shows, as WAV clips or as whole mp3 episodes."""
    # As in SEP-28k, guests talk more than hosts, some clips overlap, some episodes have one
    # speaker, and a host is a guest on another show.
    output = validate_output_directory(directory, overwrite=overwrite)
    rng = np.random.default_rng(0)
    hosts = {s: _draw_person(f"Host {s[-1]}", "fm"[i % 2], rng) for i, s in enumerate(SHOWS)}
    clip_rows, episode_rows, waves = [], [], {}
    for show, host in hosts.items():
        for episode in range(episodes):
            guest = _draw_person(f"guest-{show[-1]}{episode}", "fm"[rng.integers(2)], rng)
            if episode == episodes - 1:
                guest = host
            elif (show, episode) == (SHOWS[1], 0):
                guest = hosts[SHOWS[0]]
            episode_rows.append(
                {"Show": show, "EpId": episode, "host": host.name, "guest": guest.name}
                | {"num_spk": 1 if guest is host else 2}
                | {"host_gender": host.gender, "guest_gender": guest.gender}
            )
            rows, wave = _synthesize_episode(show, episode, host, guest, turns, rng)
            clip_rows += rows
            if as_mp3_episodes:
                waves[f"audio/{show}/{episode}.mp3"] = wave
            else:
                for row in rows:
                    name = f"audio/{show}/{episode}/{row['clip_id']}.wav"
                    waves[name] = wave[row["Start"] : row["Stop"]]

    clips = pd.DataFrame(clip_rows)
    tables = {
        "labels.csv": clips.drop(columns=_TRUTH_COLUMNS).to_csv(index=False),
        "episodes.csv": pd.DataFrame(episode_rows).to_csv(index=False),
        "true_speakers.csv": clips[_TRUTH_COLUMNS].to_csv(index=False),
    }
    contents = run_in_threads(_encode_mp3 if as_mp3_episodes else encode_wav, waves.values())
    output.write_files({**tables, **dict(zip(waves, contents, strict=True))})
    return DemoCorpus(*(output.path / name for name in (*tables, "audio")))


def _draw_person(name: str, gender: str, rng: np.random.Generator) -> _Person:
    return _Person(name, gender, Voice.draw_random(rng, gender))


def _synthesize_episode(
    show: str, episode: int, host: _Person, guest: _Person, turns: int, rng: np.random.Generator
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """Return the rows of the episode's clips, and its int16 samples."""
    voices = {person.name: person.voice.vary_session(rng) for person in (host, guest)}
    rows: list[dict[str, Any]] = []
    utterances = []
    for turn in range(turns):
        person = host if turn % 3 == 0 else guest
        labels = {label for label in DYSFLUENCIES if rng.random() < 0.18}
        labels = set(rng.permutation(sorted(labels))[:2])  # At most two fit in three seconds.
        utterances.append(synthesize_utterance(voices[person.name], labels, _TURN_SECONDS, rng))
        for offset in (0, SAMPLE_RATE // 8)[: 2 if rng.random() < 0.1 else 1]:
            start = turn * _TURN_SECONDS * SAMPLE_RATE + offset
            rows.append(
                {"Show": show, "EpId": episode, "ClipId": len(rows)}
                | {"Start": start, "Stop": start + _CLIP_SECONDS * SAMPLE_RATE}
                | _draw_votes(labels, rng)
                | {"clip_id": f"{show}_{episode}_{len(rows)}", "speaker": person.name}
                | {"is_host": person is host, "gender": person.gender}
            )
    return rows, np.round(np.concatenate(utterances).clip(-0.99, 0.99) * 32768).astype(np.int16)


def _draw_votes(labels: set[str], rng: np.random.Generator) -> dict[str, int]:
    if labels <= {"interjection"}:
        labels = labels | {"no_stuttered_words"}
    return {
        column: rng.binomial(RATER_COUNT, 0.9 if label in labels else 0.03)
        for label, column in UPSTREAM_NAMES.items()
    }


def _encode_mp3(samples: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, SAMPLE_RATE, format="MP3")
    return buffer.getvalue()
