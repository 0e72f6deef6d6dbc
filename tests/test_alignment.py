import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

from podcast_host import RATE
from sep28k.audio import find_audio, read_audio
from sep28k.audio.alignment import check_alignment, check_overlaps
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.encoders import get_encoder
from sep28k.features import embed
from synthetic_episodes import write_audio


def make_clips(starts):
    ids = [f"Pod_0_{number}" for number in range(len(starts))]
    clips = pd.DataFrame({"clip_id": ids, "show": "Pod", "episode": "0", "start": starts})
    return clips.assign(stop=clips["start"] + 3 * RATE)


@pytest.mark.parametrize(("delay", "differs"), [(0, False), (-700, False), (4000, True)])
def test_overlapping_clips_must_share_their_waveform(delay, differs, tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.1, 6 * RATE)
    waves = [samples[: 3 * RATE], 0.5 * samples[RATE + delay :][: 3 * RATE]]
    paths = [write_audio(tmp_path / f"{index}.wav", wave) for index, wave in enumerate(waves)]
    fault = check_overlaps(make_clips([0, RATE]).assign(path=paths))
    assert fault == "1 of 1 overlapping pairs differ, first Pod_0_0 and Pod_0_1" * differs


def test_shuffled_voices_are_detected_in_that_episode_only(demo_corpus, tmp_path):
    clips = read_corpus(demo_corpus.labels).clips.query("show == 'SyntheticC'")
    truth = pd.read_csv(demo_corpus.truth).set_index("clip_id")["speaker"]
    clips = clips.assign(published_speaker=clips["clip_id"].map(truth))
    audio = shutil.copytree(demo_corpus.audio / "SyntheticC", tmp_path / "clips")
    files = sorted((audio / "2").iterdir())
    contents = [file.read_bytes() for file in files]
    for file, other in zip(files, np.random.default_rng(0).permutation(len(files)), strict=True):
        file.write_bytes(contents[other])
    checks = check_alignment(
        find_audio(audio, clips), clips, voices=lambda rows: embed(rows, get_encoder("spectral"))
    )
    voices = checks[checks["check"] == "voices"].set_index("episode")["suspect"]
    assert voices.to_dict() == {"0": False, "1": False, "2": True, "3": False, "4": False}


def test_deep_status_flags_a_shifted_real_episode(real_sources, real_data, tmp_path, capsys):
    for episode, shift in ((1, 0), (3, RATE // 2)):
        for path in (real_data / "clips" / "HVSA").glob(f"HVSA_{episode}_*"):
            soundfile.write(tmp_path / f"{path.stem}.wav", np.roll(read_audio(path), shift), RATE)
    absent_model = ["--ecapa", str(tmp_path / "absent")]
    assert main(["status", "--audio", str(tmp_path), "--deep", *absent_model]) == 1
    out, err = capsys.readouterr()
    assert "clips do not pause" in out.partition("  HVSA 3: ")[2]
    assert "HVSA 1:" not in out
    assert "Voices are not checked" in err
