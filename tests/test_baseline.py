"""`sep28k baseline`, from audio to a result."""

import json
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from sep28k.audio import read_audio
from sep28k.baselines import get_model, load_detector, run_baseline
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.encoders import get_encoder
from sep28k.errors import InputError
from sep28k.evaluation import open_protocol, score_predictions
from sep28k.release import build_release

CONFIG = "sep28k_x_custom"


@pytest.fixture
def command(demo_corpus, demo_release, tmp_path):
    def build_arguments(*options, audio=demo_corpus.audio):
        paths = [
            "--audio",
            audio,
            "--release",
            demo_release.directory,
            "--json",
            tmp_path / "r.json",
        ]
        return list(map(str, ["baseline", *options, *paths, "--encoder", "spectral"]))

    return build_arguments


@pytest.mark.parametrize("model", ["svm", "nn", "linear", "slp"])
def test_scoring_a_baselines_predictions_gives_its_result(
    command, demo_corpus, demo_release, tmp_path, model
):
    predictions, rescored_path, saved = (
        tmp_path / "predictions.csv",
        tmp_path / "again.json",
        tmp_path / "model",
    )
    assert (
        main(command(CONFIG, "--model", model, "--predictions", predictions, "--save", saved)) == 0
    )
    score_arguments = [
        "score",
        CONFIG,
        predictions,
        "--release",
        demo_release.directory,
        "--json",
        rescored_path,
    ]
    assert main(list(map(str, score_arguments))) == 0

    result, rescored = (
        json.loads(path.read_text()) for path in (tmp_path / "r.json", rescored_path)
    )
    assert result["macro_f1"] > result["macro_f1_chance"]
    assert result["thresholds"]["how"].startswith("tuned on")
    for key in ("macro_f1", "macro_f1_interval", "labels", "clips_sha256"):
        assert result[key] == rescored[key]

    first, detector = pd.read_csv(predictions).iloc[0], load_detector(saved)
    wave = read_audio(next(demo_corpus.audio.rglob(f"{first['clip_id']}.*")))
    probabilities = detector.predict(detector.encoder.encode(wave)[None])[0]
    np.testing.assert_allclose(probabilities, first.filter(like="_score").astype(float), atol=1e-4)


def test_clips_without_audio_lower_the_coverage(command, demo_corpus, demo_release, tmp_path):
    test = demo_release.splits(CONFIG)["test"]["clip_id"]
    ignore = shutil.ignore_patterns(*(f"{clip_id}.*" for clip_id in test[:4]))
    audio = shutil.copytree(demo_corpus.audio, tmp_path / "audio", ignore=ignore)
    assert main(command(CONFIG, "--model", "linear", audio=audio)) == 0
    coverage = json.loads((tmp_path / "r.json").read_text())["coverage"]
    assert (coverage["scored"], coverage["total"]) == (len(test) - 4, len(test))


def test_further_seeds_draw_new_agnostic_folds_and_keep_other_splits(demo_corpus, demo_release):
    model = get_model("linear", get_encoder("spectral"))

    def get_seed_spread(config):
        run = run_baseline(config, demo_corpus.audio, model, release=demo_release, seeds=2)
        return run.result["seeds"]["macro_f1"]

    assert get_seed_spread("sep28k_cv5_custom")["std"] > 0
    assert get_seed_spread(CONFIG)["std"] == 0


def test_every_speaker_is_left_out_in_turn(command, demo_release, tmp_path):
    assert main(command("sep28k_custom", "--model", "linear", "--loso")) == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["protocol"] == "loso"
    assert result["speakers"] == demo_release.clips()["speaker"].nunique()


@dataclass
class CountingModel:
    """A model and detector that records how many clips it was trained on."""

    clips: int = 0
    name, thresholds, settings = "counting", np.full(5, 0.5), property(lambda self: {})

    def features(self, usable):
        return np.zeros((len(usable), 1))

    def fit(self, training):
        return CountingModel(len(training.train))

    def predict(self, features):
        return np.ones((len(features), 5))

    def save(self, path):
        path.write_text(str(self.clips))


def test_a_saved_model_is_the_tested_one_or_trained_on_all_folds(
    demo_corpus, demo_release, tmp_path
):
    sizes = demo_release.configs
    for config, clips in [
        (CONFIG, sizes[CONFIG]["train"]),
        ("sep28k_cv5_custom", sizes["sep28k_custom"]["train"]),
    ]:
        path = tmp_path / config
        run = run_baseline(
            config, demo_corpus.audio, CountingModel(), release=demo_release, save=path
        )
        assert path.read_text() == str(clips)
        assert run.result["macro_f1"] == pytest.approx(run.result["macro_f1_chance"])


def test_a_users_model_takes_a_file_of_features_too(demo_release, tmp_path):
    ids = demo_release.clips()["clip_id"].to_numpy(str)
    np.savez(tmp_path / "own.npz", clip_id=ids, features=np.ones((len(ids), 2)))
    options = {"features": tmp_path / "own.npz", "release": demo_release}
    result = run_baseline(CONFIG, None, CountingModel(), **options).result
    assert result["encoder"] == "own" and "set by the model" in result["thresholds"]["how"]
    with pytest.raises(InputError, match="a threshold for each of fluent, dysfluent"):
        run_baseline(CONFIG, None, CountingModel(), task="binary", **options)


def test_a_split_of_the_users_carries_the_audits_verdict(command, demo_release, tmp_path):
    ids = demo_release.clips()["clip_id"]
    parts = np.where(np.arange(len(ids)) % 4, "train", "test")
    pd.DataFrame({"clip_id": ids, "split": parts}).to_csv(tmp_path / "mine.csv")
    assert main(command(tmp_path / "mine.csv", "--model", "linear", "--task", "binary")) == 0
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["audit"]["leaks"] and result["accuracy"] > 0.5
    assert result["thresholds"]["how"] == "tuned on inner folds of the training clips"


def test_another_corpus_is_tested_on_its_own_audio_unless_that_was_trained_on(
    command, demo_corpus, demo_release, tmp_path, capsys
):
    def run_on_part(part):
        """Test on the demo's clips of one part, as a corpus of one rater with other names."""
        clips, audio = demo_release.splits(CONFIG)[part], tmp_path / part
        names = [f"other{number}" for number in range(len(clips))]
        audio.mkdir()
        for clip_id, name in zip(clips["clip_id"], names, strict=True):
            path = next(demo_corpus.audio.rglob(f"{clip_id}.*"))
            shutil.copy(path, audio / f"{name}{path.suffix}")
        labels = pd.DataFrame({"clip_id": names, "block": (clips["block_votes"] >= 2) * 1})
        release = build_release(tmp_path / f"{part}-release", read_corpus(labels, raters=1))
        test_options = ["--test-release", release.directory, "--test-audio", audio]
        return main(command(CONFIG, "--model", "linear", "--overwrite", *test_options))

    assert main(command(CONFIG, "--model", "linear")) == 0
    within_corpus = json.loads((tmp_path / "r.json").read_text())["labels"]["block"]
    assert run_on_part("test") == 0
    cross_corpus = json.loads((tmp_path / "r.json").read_text())["labels"]
    assert list(cross_corpus) == ["block"] and cross_corpus["block"]["f1"] == pytest.approx(
        within_corpus["f1"]
    )
    assert run_on_part("train") == 2 and "the same audio" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--predictions", "--save"])
def test_a_users_file_is_not_replaced(command, tmp_path, capsys, option):
    (user_file := tmp_path / "mine").write_text("mine")
    assert main(command(CONFIG, option, user_file, audio="no-such-directory")) == 2
    assert "--overwrite" in capsys.readouterr().err and user_file.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--loso"], "These can: linear, slp"),
        (["--save", "-"], "cannot go to standard output"),
        (["--features", "mfcc.npz"], "replaces the encoder"),
        (["--model", "slp", "--layer", "2"], "takes no layer"),
        (["--seed", "-1"], "0 or more"),
        (["--predictions", "."], "is a directory"),
    ],
)
def test_invalid_options_are_refused_before_any_work(command, capsys, options, message):
    assert main(command(CONFIG, *options, audio="no-such-directory")) == 2
    assert message in capsys.readouterr().err


def test_after_kills_and_a_full_disk_the_next_run_gives_the_clean_result(command, tmp_path):
    result, predictions = tmp_path / "r.json", tmp_path / "predictions.csv"
    options = ["--model", "linear", "--predictions", predictions, "--overwrite"]
    arguments = [sys.executable, "-m", "sep28k", *command(CONFIG, *options), "--home"]
    start = time.perf_counter()
    subprocess.run([*arguments, tmp_path / "clean"], check=True, capture_output=True)
    seconds, clean = time.perf_counter() - start, (result.read_bytes(), predictions.read_bytes())
    arguments.append(tmp_path / "interrupted")

    def run_with_full_disk():
        full = subprocess.run(
            arguments,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        )
        assert full.returncode == 2 and str(tmp_path).encode() in full.stderr
        assert (result.read_bytes(), predictions.read_bytes()) == clean

    run_with_full_disk()  # While it writes the cache.
    for share in np.sort(np.random.default_rng(0).uniform(0.2, 1, 2)):
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            time.sleep(share * seconds)
            process.kill()
        assert (result.read_bytes(), predictions.read_bytes()) == clean
    result.unlink()
    predictions.unlink()
    subprocess.run(arguments, check=True, capture_output=True)
    assert (result.read_bytes(), predictions.read_bytes()) == clean
    run_with_full_disk()  # While it writes its own files.


def test_outputs_replace_existing_files_only_with_overwrite_and_never_an_input(
    command, demo_release, tmp_path, capsys
):
    arguments = command(CONFIG, "--model", "linear", "--save", tmp_path / "model")
    assert [main(arguments), main(arguments), main([*arguments, "--overwrite"])] == [0, 2, 0]
    manifest = demo_release.directory / "manifest.json"
    assert main([*arguments, "--overwrite", "--predictions", str(manifest)]) == 2
    assert "is an input" in capsys.readouterr().err


def test_a_missing_extra_is_reported_before_any_audio_is_scanned(demo_release):
    script = (
        "import sys; sys.modules['torch'] = None; from sep28k.cli import main\n"
        "for model in ('svm', 'best'): print(main([*sys.argv[1:], '--model', model]))"
    )
    arguments = ["baseline", CONFIG, "--audio", "no-such-directory", "--release"]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments, demo_release.directory],
        capture_output=True,
        text=True,
    )
    assert process.stdout.split() == ["2", "2"]
    assert process.stderr.count("[models]") >= 2 and "no-such-directory" not in process.stderr


@dataclass
class RecordingModel(CountingModel):
    """A model that records the training clips of each fit."""

    fits: list = field(default_factory=list)

    def fit(self, training):
        self.fits.append(frozenset(training.trained_on["clips"]))
        return super().fit(training)


def test_redrawn_folds_follow_the_seed(demo_corpus, demo_release):
    def list_training_sets(**options):
        model = RecordingModel()
        run_baseline("sep28k_cv5_custom", demo_corpus.audio, model, release=demo_release, **options)
        return model.fits

    both, second = list_training_sets(seed=0, seeds=2), list_training_sets(seed=1)
    config = open_protocol("sep28k_cv5_custom", release=demo_release)
    assert both[:5] == [frozenset(config.clips["clip_id"][fold.train]) for fold in config.folds]
    assert both[5:] == second and set(second).isdisjoint(both[:5])


def test_a_config_carries_the_audits_verdict(demo_corpus, demo_release):
    def run_config(config):
        return run_baseline(config, demo_corpus.audio, CountingModel(), release=demo_release)

    assert run_config("sep28k_cv5_custom").result["audit"]["leaks"]
    assert run_config(CONFIG).result["audit"]["passed"]


def test_load_detector_refuses_two_encoders():
    with pytest.raises(InputError, match="w2v2= and whisper= each name an encoder"):
        load_detector(w2v2="first", whisper="second")


@pytest.mark.parametrize("case", ["validation", "loso", "test_release"])
def test_protocol_options_mean_the_same_in_training_and_scoring(demo_corpus, demo_release, case):
    config, options = CONFIG, {"release": demo_release}
    parts = demo_release.splits(CONFIG)
    expected_ids = set(parts["validation" if case == "validation" else "test"]["clip_id"])
    if case == "loso":
        config, options["loso"] = "sep28k_custom", True
        expected_ids = set(demo_release.clips()["clip_id"])
    elif case == "test_release":
        options |= {"test": CONFIG, "test_release": demo_release.directory}
    part = "validation" if case == "validation" else "test"
    run = run_baseline(
        config, demo_corpus.audio, "linear", features="spectral", part=part, **options
    )
    result = score_predictions(config, run.predictions, split=part, **options)
    assert set(run.predictions["clip_id"]) == expected_ids
    assert (result["protocol"], result["labels"]) == (run.result["protocol"], run.result["labels"])
