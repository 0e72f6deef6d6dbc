import random
import sqlite3
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis.extra import numpy as arrays

from sep28k.audio import read_audio
from sep28k.cli import main
from sep28k.encoders import get_encoder
from sep28k.errors import InputError, Sep28kError
from sep28k.features import FeatureCache, FrameEncoder, cache, embed, fill
from tiny_models import write_whisper

pytestmark = pytest.mark.usefixtures("fresh_home")

#: Another process, which saves after every clip so that a kill often lands inside a write.
WORKER = """
import sys, time, numpy as np, pandas as pd
from sep28k.features import extract

class SlowEncoder:
    name = key = description = "tiled"
    def encode(self, wave):
        time.sleep(0.004)
        return np.tile(wave, (40, 1))

extract.FLUSH_INTERVAL_SECONDS = 0
audio = pd.read_csv(sys.argv[1])
print("ready", flush=True)
sys.stdin.readline()
print(extract.fill(audio, SlowEncoder()))
"""


class TilingEncoder:
    name = description = "tiled"

    def __init__(self, key="tiled"):
        self.key, self.calls = key, []

    def encode(self, wave):
        self.calls.append(wave)
        return np.tile(wave, (40, 1))


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    ids = [f"clip{number}" for number in range(300)]
    paths = [str(directory / f"{clip_id}.wav") for clip_id in ids]
    for path in paths:
        soundfile.write(path, rng.uniform(-1, 1, 200), 16_000)
    return pd.DataFrame({"clip_id": ids, "path": paths, "digest": [f"of {i}" for i in ids]})


def compute_expected(audio):
    return np.stack([np.tile(read_audio(path), (40, 1)) for path in audio["path"]])


def start_workers(audio, tmp_path, count):
    """Processes that all begin to fill the cache now."""
    audio.to_csv(tmp_path / "audio.csv")
    command = [sys.executable, "-c", WORKER, tmp_path / "audio.csv"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    started = [subprocess.Popen(command, **pipes) for _ in range(count)]
    assert [process.stdout.readline() for process in started] == ["ready\n"] * count
    for process in started:
        print(file=process.stdin, flush=True)
    return started


def test_rows_come_in_the_order_asked_and_each_recording_is_encoded_once(audio):
    encoder = TilingEncoder()
    for rows in ([5, 1, 5, 3], [3, 2, 1]):
        np.testing.assert_array_equal(
            embed(audio.iloc[rows], encoder), compute_expected(audio.iloc[rows])
        )
    assert len(encoder.calls) == 4


def test_the_cache_follows_content_and_key_not_names(audio):
    subset = audio[:3]
    assert fill(subset, TilingEncoder()) == 3
    assert fill(subset.assign(clip_id="renamed", path="gone.wav"), TilingEncoder()) == 0
    assert fill(subset.assign(digest=["x", "y", "z"]), TilingEncoder()) == 3
    assert fill(subset, TilingEncoder("another/../model")) == 3
    assert FeatureCache("another/../model").path.parent == FeatureCache("tiled").path.parent


def test_no_clips_give_no_rows(audio):
    assert len(embed(audio[:0], TilingEncoder())) == 0


@given(arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes()))
def test_arrays_come_back_unchanged(array):
    store, digest = FeatureCache("any"), repr((array.dtype, array.shape, array.tobytes()))
    store.write({digest: array})
    np.testing.assert_array_equal(next(store.read([digest])), array, strict=True)


def test_kills_at_random_moments_lose_nothing_and_change_nothing(audio, tmp_path):
    store, rng, missing_count = FeatureCache("tiled"), random.Random(0), len(audio)
    for _ in range(4):
        (process,) = start_workers(audio, tmp_path, 1)
        while (
            len(store.find_missing(audio["digest"])) == missing_count > 0 and process.poll() is None
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.communicate()
        missing_count = len(store.find_missing(audio["digest"]))
    encoder = TilingEncoder()
    np.testing.assert_array_equal(embed(audio, encoder), compute_expected(audio))
    assert len(encoder.calls) == missing_count < len(audio)


def test_two_processes_fill_one_cache(audio, tmp_path):
    both = start_workers(audio, tmp_path, 2)
    counts = [int(process.communicate()[0]) for process in both]
    assert len(audio) <= sum(counts) < 2 * len(audio)
    encoder = TilingEncoder()
    np.testing.assert_array_equal(embed(audio, encoder), compute_expected(audio))
    assert not encoder.calls


def test_a_full_disk_is_named_and_the_next_run_finishes(audio, monkeypatch):
    fill(audio[:10], TilingEncoder())
    open_database = cache.open_database

    @contextmanager
    def open_small_database(path, schema):
        with open_database(path, schema) as db:
            db.execute("PRAGMA max_page_count = 60")  # SQLite then fails as on a full disk.
            yield db

    with monkeypatch.context() as patch:
        patch.setattr(cache, "open_database", open_small_database)
        with pytest.raises(Sep28kError, match=r"tiled\.sqlite.*disk is full"):
            fill(audio, TilingEncoder())
    encoder = TilingEncoder()
    np.testing.assert_array_equal(embed(audio, encoder), compute_expected(audio))
    assert len(encoder.calls) <= len(audio) - 10


def test_a_damaged_cache_is_named(audio):
    fill(audio[:2], TilingEncoder())
    FeatureCache("tiled").path.write_bytes(b"not a database" * 100)
    with pytest.raises(Sep28kError, match=r"tiled\.sqlite.*delete it") as caught:
        embed(audio, TilingEncoder())
    assert isinstance(caught.value.__cause__, sqlite3.DatabaseError)


def test_values_that_are_not_finite_are_never_cached(audio):
    encoder = TilingEncoder()
    encoder.encode = lambda wave: np.array([np.nan])
    with pytest.raises(InputError, match=r"clip0\.wav: .* not finite"):
        fill(audio[:1], encoder)
    assert fill(audio[:1], TilingEncoder()) == 1


def test_a_model_that_cannot_load_is_tried_once(audio):
    encoder = TilingEncoder()

    def raise_load_error(wave):
        encoder.calls.append(wave)
        raise InputError("models/ecapa: damaged.")

    encoder.encode = raise_load_error
    with pytest.raises(InputError, match=r"^models/ecapa: damaged"):
        fill(audio, encoder)
    assert len(encoder.calls) == 1


def test_the_command_fills_the_cache_once(demo_corpus, tmp_path, capsys):
    command = ["embed", "--encoder", "spectral", "--labels", str(demo_corpus.labels), "--audio"]
    for first in (True, False):
        assert main([*command, str(demo_corpus.audio)]) == 0
        assert ("(0 newly encoded)" in capsys.readouterr().out) != first
    (tmp_path / "empty").mkdir()
    assert main([*command, str(tmp_path / "empty")]) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_one_pass_serves_the_means_and_the_frames(audio, tmp_path, order):
    write_whisper(tmp_path / "model")
    means = get_encoder("whisper", model=tmp_path / "model", device="cpu")
    first, second = (means, FrameEncoder(means))[::order]
    assert (fill(audio[:3], first), fill(audio[:3], second)) == (3, 0)
    for encoder in (first, second):
        expected = encoder.encode(read_audio(audio["path"][2]))
        np.testing.assert_allclose(embed(audio[:3], encoder)[2], expected, atol=1e-3)


def test_files_of_mixed_lengths_are_batched_by_length(audio, tmp_path):
    write_whisper(tmp_path / "model")
    encoder = get_encoder("whisper", model=tmp_path / "model", device="cpu")
    soundfile.write(tmp_path / "long.wav", np.random.default_rng(0).uniform(-1, 1, 9000), 16_000)
    rows = pd.concat([audio[:5], pd.DataFrame({"path": [tmp_path / "long.wav"], "digest": "long"})])
    expected = [encoder.encode(read_audio(path)) for path in rows["path"]]
    encoder.batch_seconds, run_network, shapes = 30, encoder.run_network, []
    encoder.run_network = lambda waves, depth: (
        shapes.append(waves.shape) or run_network(waves, depth)
    )
    np.testing.assert_allclose(embed(rows, encoder), expected, atol=2e-4)
    assert sorted(shapes) == [(1, 9000), (5, 200)]


def test_a_missing_extra_is_reported_before_audio_is_scanned(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sep28k.encoders.hardware.find_spec", lambda name: None)
    for command in (["embed"], ["speakers", "--out", str(tmp_path / "speakers.parquet")]):
        assert main([*command, "--audio", str(tmp_path / "absent")]) == 2
        assert "`models` extra" in capsys.readouterr().err
