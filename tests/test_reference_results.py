"""The scripts that ship our results and predictions, on generated features."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import paper_findings
import reference_results
import results_table
import speaker_leak
from sep28k.baselines import get_model, run_baseline, run_benchmark
from sep28k.baselines.experiments.directory import read_results
from sep28k.baselines.experiments.tables import PROTOCOL_NAMES
from sep28k.evaluation import open_protocol, read_reference_predictions, write_predictions
from sep28k.evaluation.scores import hash_clip_ids
from sep28k.release import open_release
from synthetic import VOTE_COLUMNS, make_features


@pytest.fixture
def metadata(tmp_path):
    (tmp_path / "metadata" / "results").mkdir(parents=True)
    return tmp_path / "metadata"


def write_features(path, clips):
    np.savez(path, clip_id=clips["clip_id"].to_numpy(str), features=make_features(clips, 1, 5))
    return path


def test_the_table_scores_the_shipped_predictions_on_the_online_clips(
    real_sources, metadata, tmp_path
):
    clips = open_release().clips()
    features = write_features(tmp_path / "own.npz", clips)
    benchmark = run_benchmark("sep28k_e", None, "linear", out=tmp_path / "out", features=features)
    reference_results.ship_benchmark(tmp_path / "out", metadata)

    ((path,),) = (by_seed.values() for by_seed in benchmark.predictions.values())
    online = pd.read_csv(path).merge(clips[clips["in_online_subset"]])
    expected = f1_score(online[VOTE_COLUMNS] >= 2, online.filter(like="_pred"), average="macro")
    (row,) = results_table.build_reference_table(metadata).rows
    assert row[:2] == ["sep28k_e*", "linear (own)"] and row[3] == 4_157
    assert row[-1].startswith(f"{expected:.3f} [")
    assert [file.name for file in metadata.glob("predictions/*")] == ["sep28k_e.linear_own.parquet"]

    result, split = read_results(metadata / "results")[0], open_protocol("sep28k_e")
    with pytest.raises(SystemExit, match="Use the reference audio"):
        reference_results.ship_result(split, result, {0: online[::2]}, metadata)


def test_every_seed_and_a_saved_model_are_shipped(demo_release, metadata, tmp_path):
    features = write_features(tmp_path / "own.npz", demo_release.clips())
    options = {"features": features, "release": demo_release}
    run_benchmark("sep28k_cv5_custom", None, "linear", out=tmp_path / "out", cv_seeds=2, **options)
    reference_results.ship_benchmark(tmp_path / "out", metadata, demo_release)
    model, predictions = tmp_path / "model", tmp_path / "predictions.csv"
    run = run_baseline("sep28k_x_custom", None, "nn", save=model, **options)
    write_predictions(predictions, run.predictions)
    reference_results.ship_saved_model(model, predictions, None, metadata, demo_release)

    folds, holdout = results_table.build_reference_table(metadata, demo_release).rows
    assert "±" in folds[-1] and holdout[-1].startswith(f"{run.result['macro_f1']:.3f}")
    shipped = read_reference_predictions(next(metadata.glob("predictions/sep28k_cv5*")))
    assert shipped.groupby("seed")["training_hash"].nunique().tolist() == [5, 5]
    assert shipped["training_hash"].nunique() == 10


def test_the_shipped_predictions_are_within_their_size_limit():
    files = results_table.METADATA.glob("predictions/*")
    assert sum(file.stat().st_size for file in files) <= 5_000_000


def test_findings_never_use_results_on_other_audio():
    results = read_results(results_table.METADATA / "results")
    recorded = json.loads((results_table.METADATA / "measurements/baselines.json").read_bytes())
    assert paper_findings.evaluate_findings(results, "w2v2") == recorded["tables"][0]["rows"]
    for result in results:
        if result["config"] == "sep12k":
            result["audio"] = "14% sample"
    with pytest.raises(KeyError, match="sep12k"):
        paper_findings.evaluate_findings(results, "w2v2")


@pytest.mark.parametrize("model", ["svm", "nn"])
@pytest.mark.parametrize("config", PROTOCOL_NAMES)
def test_each_protocol_has_shipped_predictions_for_its_result(config, model):
    metadata = results_table.METADATA
    result = json.loads((metadata / f"results/{config}-{model}-w2v2.json").read_bytes())
    table = read_reference_predictions(metadata / f"predictions/{config}.{model}.parquet")
    assert table["seed"].nunique() == (5 if "_cv" in config else 1)
    for _, clip_ids in table.groupby("seed")["clip_id"]:
        assert hash_clip_ids(clip_ids) == result["clips_sha256"]


def test_the_leak_comparison_differs_only_in_the_shared_speakers(demo_release):
    split = open_protocol("sep28k_cv5_custom", release=demo_release)
    without, with_leak = speaker_leak.make_cross_validations(split, np.random.default_rng(0))
    assert sorted(without.scored_indices) == sorted(with_leak.scored_indices)
    speakers = without.clips["speaker"]
    for exclusive, mixed in zip(without.folds, with_leak.folds, strict=True):
        assert len(exclusive.train) == len(mixed.train)
        assert set(speakers[exclusive.train]).isdisjoint(speakers[exclusive.test])
        assert not set(speakers[mixed.train]).isdisjoint(speakers[mixed.test])

    split = open_protocol("sep28k_e_custom", release=demo_release)
    model, features = get_model("linear", "spectral"), make_features(split.clips, 1, 5)
    rows = speaker_leak.measure_leaks(split, model, features, 0)
    assert rows[1][3] == rows[1][4]  # This split has no leak, so both sides are the same.
