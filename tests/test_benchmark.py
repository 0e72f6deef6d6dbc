"""`sep28k benchmark`: what it runs again, what it keeps, and its tables."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from sep28k.baselines import build_summary_tables, run_baseline, run_benchmark
from sep28k.baselines.paper.linear import Linear
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.errors import InputError
from sep28k.evaluation import score_predictions
from sep28k.io import render_table
from sep28k.release import build_release
from synthetic import VOTE_COLUMNS

CONFIG = "sep28k_x_custom"


def write_features(path, release, seed=0):
    clips = release.clips()
    noise = np.random.default_rng(seed).normal(size=(len(clips), 2, 5))
    features = noise + clips[VOTE_COLUMNS].to_numpy()[:, None]
    np.savez(path, clip_id=clips["clip_id"].to_numpy(str), features=features)
    return path


def parse_rows(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


@pytest.fixture
def options(demo_release, tmp_path):
    return {"features": write_features(tmp_path / "own.npz", demo_release), "release": demo_release}


@pytest.fixture
def fits(monkeypatch):
    """A list that grows by one for each linear model that is trained."""
    calls, fit = [], Linear.fit
    monkeypatch.setattr(Linear, "fit", lambda *arguments: calls.append(1) or fit(*arguments))
    return calls


def test_models_that_share_work_give_the_results_that_they_give_alone(options, tmp_path):
    benchmark = run_benchmark(CONFIG, None, ["svm", "nn"], out=tmp_path / "out", **options)
    for model in ("svm", "nn"):
        (path,) = (tmp_path / "out").glob(f"{CONFIG}-{model}-own-*.json")
        written = json.loads(path.read_text())
        assert written == benchmark.results[path.name]
        del written["inputs_sha256"]
        assert written == run_baseline(CONFIG, None, model, **options).result


def test_a_result_is_reused_for_equal_inputs_and_kept_beside_those_of_others(
    options, tmp_path, fits
):
    parts = options["release"].splits(CONFIG)
    rows = [f"{clip},{part},{part}\n" for part in parts for clip in parts[part]["clip_id"]]
    (path := tmp_path / "mine.csv").write_text("clip_id,split,other\n" + "".join(rows))

    def is_trained(**changes):
        fits.clear()
        run_benchmark(path, None, "linear", out=tmp_path / "out", **options, **changes)
        return bool(fits)

    assert is_trained() and not is_trained()
    write_features(options["features"], options["release"], seed=1)
    assert is_trained() and not is_trained()
    path.write_text("clip_id,split,other\n" + "".join(rows[1:]))
    assert is_trained()
    assert is_trained(column="other")
    assert is_trained(seed=1)
    assert is_trained(seed=1, seeds=2)
    assert is_trained(seed=1, seeds=2, filters={"max_unsure_votes": 0})
    assert not is_trained(seed=1)

    table = pd.DataFrame(parse_rows((tmp_path / "out" / "table.md").read_text()))
    names = table[[0, 1]].replace("", None).ffill()
    assert len(list((tmp_path / "out").glob("mine*.json"))) == len(names.drop_duplicates()) == 7


def test_the_predictions_of_each_seed_are_kept_and_give_the_result(options, tmp_path):
    config = "sep28k_cv5_custom"
    benchmark = run_benchmark(
        [config, CONFIG], None, "linear", out=tmp_path, seed=3, cv_seeds=2, **options
    )
    random_folds, holdout = benchmark.predictions.values()
    assert (list(random_folds), list(holdout)) == ([3, 4], [3])
    scores = [
        score_predictions(config, path, release=options["release"])["macro_f1"]
        for path in random_folds.values()
    ]
    result = next(iter(benchmark.results.values()))
    assert result["macro_f1"] == scores[0] != scores[1]
    assert result["seeds"]["macro_f1"]["mean"] == pytest.approx(np.mean(scores))


def test_a_moved_directory_resumes_and_lost_predictions_are_made_again(options, tmp_path, fits):
    run_benchmark(CONFIG, None, "linear", out=tmp_path / "old", **options)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    run_benchmark(CONFIG, None, "linear", out=moved, **options)
    assert len(fits) == 1
    (path := next((moved / "predictions").iterdir())).unlink()
    run_benchmark(CONFIG, None, "linear", out=moved, **options)
    assert len(fits) == 2 and path.exists()


def test_other_audio_under_the_same_name_is_trained_on_again(
    demo_corpus, demo_release, tmp_path, fits
):
    audio = shutil.copytree(demo_corpus.audio, tmp_path / "audio")
    arguments = ["benchmark", CONFIG, "--model", "linear", "--encoder", "spectral"]
    paths = ["--audio", audio, "--release", demo_release.directory, "--out", tmp_path / "out"]
    arguments += map(str, paths)
    assert main(arguments) == main(arguments) == 0 and len(fits) == 1
    first, second = demo_release.splits(CONFIG)["train"]["clip_id"][:2]
    shutil.copy(next(audio.rglob(f"{first}.*")), next(audio.rglob(f"{second}.*")))
    assert main(arguments) == 0 and len(fits) == 2


def test_an_interrupted_run_keeps_its_finished_results(options, tmp_path, fits, monkeypatch):
    splits, fit = [CONFIG, "sep28k_e_custom"], Linear.fit

    def fit_once(*arguments):
        if fits:
            raise KeyboardInterrupt
        return fit(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Linear, "fit", fit_once)
        run_benchmark(splits, None, "linear", out=tmp_path, **options)
    benchmark = run_benchmark(splits, None, "linear", out=tmp_path, **options)
    assert len(benchmark.results) == len(fits) == 2


def test_simultaneous_runs_share_a_directory(options, tmp_path, monkeypatch):
    seeds, fit = [0, 0, 1, 2], Linear.fit
    barrier = threading.Barrier(len(seeds), timeout=60)
    monkeypatch.setattr(Linear, "fit", lambda *arguments: (fit(*arguments), barrier.wait())[0])

    def run_seed(seed):
        return run_benchmark(CONFIG, None, "linear", out=tmp_path / "out", seed=seed, **options)

    with ThreadPoolExecutor(len(seeds)) as pool:
        list(pool.map(run_seed, seeds))
    assert len(parse_rows((tmp_path / "out" / "table.md").read_text())) == 3
    monkeypatch.setattr(Linear, "fit", None)  # Training again would fail.
    assert all(run_seed(seed).results for seed in range(3))


@pytest.mark.parametrize("pattern", ["table.tex", "*-linear-*.json", "predictions/*.csv"])
def test_an_edited_file_stops_the_run_before_any_work_unless_it_may_be_overwritten(
    options, tmp_path, fits, pattern
):
    run_benchmark(CONFIG, None, "linear", out=tmp_path, **options)
    (path,) = tmp_path.glob(pattern)
    original = path.read_text()
    path.write_text("edited")
    with pytest.raises(InputError, match=f"{path.name}.*--overwrite"):
        run_benchmark(CONFIG, None, ["nn", "linear"], out=tmp_path, **options)
    assert path.read_text() == "edited" and not list(tmp_path.glob("*-nn-*"))
    run_benchmark(CONFIG, None, "linear", out=tmp_path, overwrite=True, **options)
    assert path.read_text() == original


def test_a_users_corpus_gets_its_forms_of_the_papers_protocols(options, tmp_path):
    benchmark = run_benchmark(models="linear", out=tmp_path, task="binary", layer=1, **options)
    stems = ["sep28k_e", "sep28k_t", "sep28k_d", "sep12k", "lopo", "sep28k_cv5", "sep28k_cv10"]
    configs = [result["config"] for result in benchmark.results.values()]
    assert configs == [f"{stem}_custom" for stem in stems]


def test_classifiers_of_one_kind_are_told_apart_by_name_or_parameters(options, tmp_path):
    models = {"weak": LogisticRegression(alpha=0.1), "strong": LogisticRegression(alpha=10)}
    options |= {"out": tmp_path, "task": "block"}
    with pytest.raises(InputError, match="its own name"):
        run_benchmark(CONFIG, None, [LogisticRegression(), LogisticRegression()], **options)
    table = run_benchmark(CONFIG, None, models, **options).table
    assert "weak LogisticRegression (own)" in table and "strong Log" in table and "UAR" in table
    table = run_benchmark(CONFIG, None, list(models.values()), **options).table
    assert len(parse_rows(table)) == 4 and "LogisticRegression(alpha=10)" in table


def test_a_leak_is_marked_for_a_config_as_for_a_file(cases, tmp_path):
    table = cases / "corpora/speaker-column.csv"
    release = build_release(tmp_path / "release", read_corpus(table, raters=1))
    features = cases / "corpora/speaker-features.npz"
    benchmark = run_benchmark(
        [table, "split_custom"], None, "linear", out=tmp_path, features=features, release=release
    )
    assert [row[0][-1] for row in parse_rows(benchmark.table)] == ["*", "*"]
    assert all(result["audit"]["leaks"] for result in benchmark.results.values())


def make_result(config, model="svm", **fields):
    return {
        "config": config,
        "model": model,
        "encoder": "w2v2",
        "labels": {"block": {"f1": 0.404}, "my_own": {"f1": None}},
        "macro_f1": 0.5,
        "task": "types",
        "min_votes": 2,
        "protocol": "holdout",
        "clips_sha256": "",
        "folds": {"test": 0},
        "shows": {"A": 0},
        "coverage": {"scored": 986, "total": 1000},
        "audit": {"leaks": [], "passed": True},
    } | fields


def render_results(results, table_format="markdown"):
    return "\n".join(render_table(table, table_format) for table in build_summary_tables(results))


SPREAD = {"mean": 0.351, "std": 0.072}
MEANS = {"count": 2, "macro_f1": SPREAD, "labels": {"block": SPREAD, "my_own": SPREAD}}
RESULTS = [
    make_result("a_50%_split", name="R&D", audit={"leaks": ["voices"]}),
    make_result("unchecked", audit={"leaks": [], "passed": False}),
    make_result("sep28k_cv5", seeds=MEANS),
    make_result("lopo", folds={"A": 0, "B": 0}, shows={"A": 0, "B": 0}, fold_mean=MEANS),
    make_result("sep28k_e", "nn"),
    make_result("sep28k_e", encoder="whisper"),
    make_result("sep28k_e"),
]


def test_the_table_has_the_papers_order_and_its_means():
    text = render_results(RESULTS)
    assert parse_rows(text) == [
        ["SEP-28k-E", "SVM (w2v2)", "99%", ".40", "-", ".50"],
        ["", "SVM (whisper)", "99%", ".40", "-", ".50"],
        ["", "NN (w2v2)", "99%", ".40", "-", ".50"],
        ["LOPO", "SVM (w2v2)", "99%", *[".35 ± .07"] * 3],
        ["5-fold", "SVM (w2v2)", "99%", *[".35 ± .07"] * 3],
        [r"a_50%\_split\*", r"R\&D SVM (w2v2)", "99%", ".40", "-", ".50"],
        ["unchecked†", "SVM (w2v2)", "99%", ".40", "-", ".50"],
    ]
    assert "over 2 shows or 2 seeds" in text


def test_systems_with_one_name_and_other_weights_are_told_apart():
    results = [
        make_result("sep28k_e"),
        make_result("sep28k_t", model_settings={"encoder": "large"}),
    ]
    text = render_results(results)
    assert "SVM (w2v2) 1" in text and "SVM (w2v2) 2: large." in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_the_latex_table_compiles_within_the_margins(tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    body = render_results(RESULTS, "latex")
    document = f"{preamble}\\begin{{document}}\n{body}\n\\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0 and b"Overfull" not in process.stdout
