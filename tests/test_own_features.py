"""Features, encoders and classifiers that users bring, and models saved and opened restored."""

import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

from sep28k.baselines import feature_files, load_detector, run_baseline
from sep28k.baselines.features import resolve_features
from sep28k.cli import main
from sep28k.errors import InputError
from synthetic import VOTE_COLUMNS

CONFIG = "sep28k_x_custom"
IDS, ROWS = np.array(["A_1_1", "A_1_2", "A_1_3"]), np.arange(6).reshape(3, 2) + 0.5
SPLIT_CLIPS = pd.DataFrame({"clip_id": ["A_1_3", "A_1_9", "A_1_1"]})


def read_rows(path):
    source = resolve_features(path)
    return source.load_rows(source.find_clips(SPLIT_CLIPS))


def write_npz(directory, **arrays):
    np.savez(directory / "own.npz", **arrays)
    return directory / "own.npz"


def write_parquet(directory, **columns):
    pq.write_table(pa.table(columns), directory / "own.parquet")
    return directory / "own.parquet"


def write_text(directory, name, header, row_format):
    """Write `ROWS`. `row_format` gets the clip's number and the integer part of each feature."""
    rows = [row_format.format(index + 1, 2 * index, 2 * index + 1) for index in range(3)]
    (directory / name).write_text("\n".join([header, *rows]).lstrip())
    return directory / name


def write_indexed(directory):
    pd.DataFrame(ROWS, pd.Index(IDS, name="clip_id"), ["a", "b"]).to_parquet(
        directory / "own.parquet"
    )
    return directory / "own.parquet"


@pytest.mark.parametrize(
    "write",
    [
        lambda root: write_npz(root, clip_id=IDS, features=ROWS),
        lambda root: write_npz(root, clip_id=IDS.astype("S"), embedding=ROWS.astype(np.float16)),
        lambda root: write_npz(
            root, clip_id=[f"C:\\clips\\{name}.wav" for name in IDS], features=ROWS
        ),
        lambda root: write_parquet(root, clip_id=IDS, features=ROWS.tolist(), block=[0, 1, 0]),
        lambda root: write_parquet(root, clip_id=IDS, features=ROWS[:, None].tolist()),
        write_indexed,
        lambda root: write_text(root, "own.csv", "file;a;b", "A_1_{0}.wav;{1},5;{2},5"),
        lambda root: write_text(
            root, "own.csv", ",Show,EpId,ClipId,a,b", "{1},A,1,{0},{1}.5,{2}.5"
        ),
        lambda root: write_text(
            root, "own.tsv", "id\tBlock\ta\tb\tsplit", "A_1_{0}\t{0}\t{1}.5\t{2}.5\tx"
        ),
        lambda root: write_text(root, "own.csv", "clip_id,embedding", 'A_1_{0},"[{1}.5, {2}.5]"'),
        lambda root: write_text(
            root, "own.jsonl", "", '{{"path": "A_1_{0}", "x": [{1}.5, {2}.5]}}'
        ),
    ],
)
def test_each_clip_gets_its_own_row_however_the_file_was_saved(tmp_path, write):
    assert read_rows(write(tmp_path)).reshape(2, 2).tolist() == [[4.5, 5.5], [0.5, 1.5]]


def write_garbage(directory, name):
    (directory / name).write_bytes(pickle.dumps(ROWS))
    return directory / name


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda root: write_npz(root, clip_id=IDS.astype(object), features=ROWS), "dtype=str"),
        (lambda root: write_garbage(root, "own.npz"), "cannot be read"),
        (lambda root: write_garbage(root, "own.parquet"), ""),
        (lambda root: write_garbage(root, "own.pkl"), ""),
        (lambda root: root / "own.npz", "no such file"),
        (lambda root: write_npz(root, ids=IDS, x=ROWS), "it has ids, x"),
        (
            lambda root: write_npz(root, clip_id=IDS, features=ROWS.T),
            "a row of features for each clip",
        ),
        (lambda root: write_npz(root, clip_id=IDS, features=np.ones((3, 130, 13))), "over time"),
        (
            lambda root: write_npz(root, clip_id=IDS, features=ROWS * [[1], [np.nan], [1]]),
            "A_1_2. has missing",
        ),
        (lambda root: write_npz(root, clip_id=IDS[[0, 0, 1]], features=ROWS), "one row for A_1_1"),
        (
            lambda root: write_npz(root, clip_id=[1, 2, 3], features=ROWS),
            "none of the split's clips",
        ),
        (
            lambda root: write_parquet(root, clip_id=IDS, features=[[1.0], [1, 2], [3]]),
            "the same length",
        ),
        (
            lambda root: write_parquet(root, clip_id=IDS, a=ROWS[:, 0], y=[0.0, 1, 0]),
            "may be labels: y",
        ),
        (
            lambda root: write_parquet(root, clip_id=IDS, a=ROWS.tolist(), b=ROWS.tolist()),
            "lists, a, b",
        ),
        (lambda root: write_parquet(root, clip_id=IDS, note=IDS), "needs a column features"),
        (lambda root: write_parquet(root, clip_id=IDS, a=[0.5, None, 1.5]), "row 2: a .. is empty"),
        (lambda root: write_text(root, "own.csv", "id;a;b", "A_1_{0};0.5;1,00{1}.5"), "row 2: b"),
    ],
)
def test_an_invalid_file_is_refused_with_its_name_and_the_cause(tmp_path, write, cause):
    with pytest.raises(InputError, match=f"own.*{cause}"):
        read_rows(write(tmp_path))


def test_the_size_limit_is_checked_before_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_files, "MAX_BYTES", 10_000)
    np.savez_compressed(tmp_path / "own.npz", clip_id=IDS, features=np.zeros((3, 1000)))
    with pytest.raises(InputError, match="larger than the limit"):
        read_rows(tmp_path / "own.npz")


@pytest.fixture(scope="module")
def features_file(demo_release, tmp_path_factory):
    """A file of noisy votes, in another order than the release's, and its table."""
    clips = demo_release.clips().sample(frac=1, random_state=0).set_index("clip_id")
    table = clips[VOTE_COLUMNS] + np.random.default_rng(0).normal(0, 0.5, (len(clips), 5))
    directory = tmp_path_factory.mktemp("features")
    return write_npz(directory, clip_id=table.index.to_numpy(str), features=table), table.astype(
        "f4"
    )


def test_a_file_of_features_needs_no_audio_and_no_torch(features_file, demo_release):
    script = "import sys; sys.modules['torch'] = None; from sep28k.cli import main; exit(main())"
    arguments = [
        "baseline",
        CONFIG,
        "--features",
        features_file[0],
        "--release",
        demo_release.directory,
    ]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments, "--json", "-"], capture_output=True
    )
    result = json.loads(process.stdout)
    assert result["encoder"] == "own" and result["macro_f1"] > 0.7


@pytest.mark.parametrize("task", ["types", "binary", "single"])
@pytest.mark.parametrize("model", ["svm", "nn", "linear"])
def test_a_saved_model_gives_the_tested_predictions(
    features_file, demo_release, tmp_path, model, task
):
    path = tmp_path / "model"
    run = run_baseline(
        CONFIG, None, model, features=features_file[0], task=task, release=demo_release, save=path
    )
    assert run.result["task"] == task and run.result["macro_f1"] > run.result["macro_f1_chance"]
    detector, scores = load_detector(path), run.predictions.filter(like="_score")
    restored = detector.predict(features_file[1].loc[run.predictions["clip_id"]].to_numpy())
    np.testing.assert_allclose(restored, scores, atol=1e-6)
    assert detector.thresholds.tolist() == list(run.result["thresholds"]["values"].values())
    assert run.detector.trained_on == detector.trained_on
    assert set(detector.trained_on["validation"]).isdisjoint(detector.trained_on["clips"])
    assert detector.trained_on["validation"]
    trained = set(detector.trained_on["clips"])
    assert trained and trained <= set(demo_release.splits(CONFIG)["train"]["clip_id"])
    if task != "types":
        np.testing.assert_allclose(restored.sum(1), 1)


def test_a_file_of_format_2_opens(tmp_path):
    task = {"name": "types", "min_votes": 1, "names": ["block"], "raters": 1}
    metadata = {"version": 2, "model": "svm", "task": task, "encoder_name": None, "shape": [1]}
    scaling = {"scaling.layer": 0, "scaling.mean": [1.0], "scaling.scale": [2.0], "length": 1.0}
    svm = {"support": [[0.0]], "coefficients": [3.0], "intercept": -1.0, "gamma": np.log(3)}
    arrays = {f"scorers.0.space.{name}": value for name, value in scaling.items()}
    arrays |= {f"scorers.0.{name}": value for name, value in svm.items()}
    arrays |= {"calibration": [[1.0], [0.0]], "thresholds": [0.5]}
    header = {"sep28k-detector": json.dumps(metadata | {"settings": {}})}
    save_file({name: np.array(value) for name, value in arrays.items()}, tmp_path / "model", header)
    # 3 lies at a distance of 1 from the support vector, where the kernel is a third.
    assert load_detector(tmp_path / "model").predict(np.array([[3.0]])) == pytest.approx(0.5)


def test_a_model_that_lacks_a_part_is_damaged(features_file, demo_release, tmp_path):
    path = tmp_path / "model"
    run_baseline(CONFIG, None, "linear", features=features_file[0], release=demo_release, save=path)
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    save_file(load_file(path) | {"scorers.2.weights": np.ones(2)}, tmp_path / "cut", metadata)
    with pytest.raises(InputError, match="damaged"):
        load_detector(tmp_path / "cut")


@pytest.mark.parametrize(
    "model", [LogisticRegression(), MultiOutputClassifier(LogisticRegression())]
)
def test_a_classifier_ranks_the_clips_as_it_does_in_scikit_learn(
    features_file, demo_release, model
):
    run = run_baseline(CONFIG, None, model, features=features_file[0], release=demo_release)
    train = demo_release.splits(CONFIG)["train"]
    reference = LogisticRegression().fit(
        features_file[1].loc[train["clip_id"]], train["block_votes"] >= 2
    )
    expected = reference.decision_function(features_file[1].loc[run.predictions["clip_id"]])
    assert spearmanr(run.predictions["block_score"], expected)[0] > 0.9999
    assert run.result["model"] == "LogisticRegression"


def test_the_seed_applies_to_a_classifier_that_has_none(features_file, demo_release):
    def predict_with_seed(seed):
        forest, options = (
            RandomForestClassifier(3),
            {"features": features_file[0], "release": demo_release},
        )
        return run_baseline(CONFIG, None, forest, task="binary", seed=seed, **options).predictions

    assert predict_with_seed(0).equals(predict_with_seed(0)) and not predict_with_seed(0).equals(
        predict_with_seed(1)
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LogisticRegression(), {"save": "model"}, "cannot be saved. These can: svm"),
        (LinearRegression(), {}, "is not a model"),
        (LogisticRegression, {}, "is not a model"),
        ("slp", {}, "needs audio"),
        ("best", {}, "needs audio"),
    ],
)
def test_what_a_model_cannot_do_is_refused_before_any_work(features_file, model, options, message):
    with pytest.raises(InputError, match=message):
        run_baseline(
            CONFIG, None, model, features=features_file[0], release="no-such-directory", **options
        )


class Loudness:
    name, key, description = "loudness", "loudness-1", "the level of ten segments"

    def encode(self, wave):
        return np.array([part.std() for part in np.array_split(wave, 10)])


def test_a_model_on_an_encoder_object_opens_only_with_that(demo_corpus, demo_release, tmp_path):
    path, other = tmp_path / "model", Loudness()
    run_baseline(
        CONFIG, demo_corpus.audio, "linear", features=Loudness(), release=demo_release, save=path
    )
    assert load_detector(path, other).predict(np.ones((1, 10))).shape == (1, 5)
    with pytest.raises(InputError, match="an encoder of your own, loudness"):
        load_detector(path)
    other.key = "loudness-2"
    with pytest.raises(InputError, match="trained on the level"):
        load_detector(path, other)


def test_whole_numbers_are_features_if_their_names_say_so(tmp_path):
    path = write_parquet(tmp_path, clip_id=IDS, feature_count=[0, 1, 2], pitch=ROWS[:, 0])
    assert read_rows(path).tolist() == [[2, 4.5], [0, 0.5]]


def test_a_column_of_numbered_clips_is_not_a_feature(tmp_path):
    source = resolve_features(write_parquet(tmp_path, utterance=[7, 8, 9], pitch=ROWS[:, 0]))
    usable = source.find_clips(pd.DataFrame({"clip_id": ["9", "7"]}))
    assert source.load_rows(usable).tolist() == [[4.5], [0.5]]


@given(order=st.permutations(range(3)), suffix=st.sampled_from([".csv", ".json", ".parquet"]))
def test_the_order_of_rows_and_the_container_do_not_matter(tmp_path_factory, order, suffix):
    table = pd.DataFrame({"clip_id": IDS, "a": ROWS[:, 0], "b": ROWS[:, 1]}).iloc[order]
    path = tmp_path_factory.mktemp("table") / f"own{suffix}"
    if suffix == ".json":
        table.to_json(path, orient="records")
    else:
        (table.to_csv if suffix == ".csv" else table.to_parquet)(path)
    assert read_rows(path).tolist() == [[4.5, 5.5], [0.5, 1.5]]


@pytest.mark.parametrize(
    ("name", "descr", "shape", "cause"),
    [
        ("features", "|i1", (10**6, 64, 100), "features is larger than the limit of 16 GB"),
        ("features", "<f4", (10**6, 10**9), "Pool over time"),
        ("clip_id", "<U100000", (10**6,), "clip_id is larger than the limit"),
    ],
)
def test_an_npz_file_is_refused_by_the_sizes_in_its_headers(tmp_path, name, descr, shape, cause):
    headers = {"clip_id": ("<U9", (10**6,)), "features": ("<f4", (10**6, 2)), name: (descr, shape)}
    with zipfile.ZipFile(tmp_path / "own.npz", "w") as archive:
        for member, (descr, shape) in headers.items():
            with archive.open(f"{member}.npy", "w") as file:
                header = {"descr": descr, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path / "own.npz")


@pytest.mark.parametrize("name", ["rows.csv.gz", "stray-cell.xlsx", "wide.parquet"])
def test_oversized_tables_are_refused_as_features(cases, name):
    with pytest.raises(InputError, match=name):
        read_rows(cases / "limits" / name)


def test_a_table_of_features_with_the_upstream_clip_columns_is_scored(cases):
    result = run_baseline(
        "sep28k_e", None, "linear", features=cases / "scoring/features.csv"
    ).result
    fold = result["folds"]["test"]
    assert (result["clips"], fold["training_clips"]) == (20, 20)


def test_speakers_are_unknown_until_their_column_is_named(cases, tmp_path):
    def score_corpus(name, table, *options):
        release, features = tmp_path / name, cases / "corpora/speaker-features.npz"
        arguments = ["build", "--raters", 1, "--labels", cases / "corpora" / table, *options]
        assert main(list(map(str, [*arguments, "--out", release]))) == 0
        return run_baseline("sep28k_custom", None, "linear", features=features, release=release)

    unknown = score_corpus("unknown", "patient-column.csv").result
    named = score_corpus("named", "patient-column.csv", "--speaker-column", "patient").result
    expected = score_corpus("expected", "speaker-column.csv").result
    assert unknown["speakers"] is None and not unknown["audit"]["passed"]
    speaker_count = pd.read_csv(cases / "corpora/speaker-column.csv")["speaker"].nunique()
    assert (named["speakers"], named["macro_f1"]) == (speaker_count, expected["macro_f1"])
