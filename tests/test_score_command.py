"""`sep28k score` on files as people write them."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from sep28k.cli import main
from sep28k.corpus import DYSFLUENCIES, UPSTREAM_NAMES
from sep28k.errors import InputError
from sep28k.evaluation import (
    find_errors,
    open_protocol,
    read_reference_predictions,
    references,
    score_predictions,
    write_predictions,
    write_reference_predictions,
)

CONFIG = "sep28k_x_custom"
LABELS = list(DYSFLUENCIES)


@pytest.fixture
def clips(demo_release):
    return demo_release.splits(CONFIG)["test"]


@pytest.fixture
def perfect(clips):
    return clips[LABELS].astype(int).add_suffix("_pred").assign(clip_id=clips["clip_id"])


@pytest.fixture
def validation(demo_release):
    return demo_release.splits(CONFIG)["validation"]


def make_low_probabilities(clips, noise=0.0, seed=0):
    """Probabilities that follow the labels and never reach 0.5."""
    predictions = (
        0.1 + 0.2 * clips[LABELS] + np.random.default_rng(seed).uniform(0, noise, (len(clips), 5))
    )
    return predictions.add_suffix("_prob").assign(clip_id=clips["clip_id"])


@pytest.fixture
def run_score(demo_release, tmp_path):
    def run_command(*tables, options=(), **csv_options):
        paths = [tmp_path / f"system{number}.csv" for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False, **csv_options)
        out = tmp_path / "result.json"
        command = ["score", CONFIG, *paths, "--release", demo_release.directory, "--json", out]
        out.unlink(missing_ok=True)
        status = main([*map(str, command), *options])
        return json.loads(out.read_text()) if status == 0 else status

    return run_command


def test_right_answers_score_one_and_decisions_have_no_ranking(run_score, perfect, capsys):
    result = run_score(perfect)
    assert result["macro_f1"] == 1 and result["coverage"]["share"] == 1
    assert result["labels"]["block"]["average_precision"] is None
    assert "1.000 [1.000, 1.000]" in capsys.readouterr().out


def test_other_spellings_give_the_same_result(run_score, clips):
    predictions = (
        clips[[f"{label}_votes" for label in LABELS]].set_axis(LABELS, axis=1) * 0.2 + 0.15
    )
    predictions[::3] = 0.9
    plain = predictions.add_suffix("_prob").assign(clip_id=clips["clip_id"])
    upstream = predictions.rename(columns=UPSTREAM_NAMES).add_prefix("Proba ")
    upstream["File"] = "wav/" + clips["clip_id"] + ".wav"
    with_truth = pd.concat([clips[["clip_id", *LABELS]], predictions.add_suffix("_pred")], axis=1)

    expected = run_score(plain)
    assert 0 < expected["macro_f1"] < 1
    assert run_score(upstream[::-1], sep=";", decimal=",") == expected
    assert run_score(with_truth)["labels"] == expected["labels"]
    assert run_score(pd.concat([plain, plain[:3]])) == expected


def test_a_threshold_applies_to_scores_of_any_range(run_score, clips):
    logits = {f"{label}_score": clips[f"{label}_votes"] * 2.0 - 3.9 for label in LABELS}
    result = run_score(clips[["clip_id"]].assign(**logits), options=["--threshold", "0"])
    block = result["labels"]["block"]
    assert (result["macro_f1"], block["average_precision"], block["g2"]) == (1, 1, None)


def test_missing_and_unknown_clips_are_named(run_score, perfect, demo_release, capsys):
    training = demo_release.splits(CONFIG)["train"]["clip_id"][0]
    missing = perfect["clip_id"][:2].tolist()
    perfect.loc[:1, "clip_id"] = ["Nowhere_1_2", training]
    result = run_score(perfect)
    assert (result["missing"], result["unknown"]) == (missing, ["Nowhere_1_2"])
    assert result["coverage"]["scored"] == len(perfect) - 2
    messages = capsys.readouterr().err
    assert all(name in messages for name in [*missing, "Nowhere_1_2"])


def test_a_system_for_some_labels_has_no_macro_f1(run_score, perfect):
    result = run_score(perfect[["clip_id", "block_pred"]])
    assert result["labels"]["block"]["f1"] == 1 and result["macro_f1"] is None


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda t: t.assign(block_pred=3), "row 2: block_pred '3' is neither a decision"),
        (
            lambda t: t.assign(block_pred="maybe"),
            "row 2: block_pred 'maybe' is neither true nor false",
        ),
        (
            lambda t: t.assign(block_pred=t["block_pred"].mask(t.index == 1)),
            "row 3: block_pred '' is empty",
        ),
        (lambda t: t.assign(clip_id="x" + t["clip_id"]), "no row is for a clip"),
        (lambda t: t[["clip_id"]].assign(stutter=1), "--prediction-column COLUMN"),
        (lambda t: pd.concat([t, t[:1].assign(block_pred=0.7)]), "occurs again"),
        (lambda t: t.assign(block_prob=85), "not a probability; divide percentages by 100"),
        (lambda t: t.assign(block_prob="0.5%"), "is a percentage"),
        (lambda t: t.rename(columns={"block_pred": "pred_rep"}), "pred_rep may hold predictions"),
        (lambda t: t.assign(block_pred=1, pred_block=0), "both block_pred and pred_block"),
        (lambda t: t.assign(prediction="block"), "and prediction give block_pred"),
        (lambda t: t[["clip_id"]].assign(block_score=7), "Add --threshold X or --tune-on"),
        (lambda t: t.assign(prediction="stammer"), "prediction 'stammer' is not one of block"),
    ],
)
def test_an_invalid_file_is_refused_with_the_cause(run_score, perfect, capsys, corrupt, message):
    assert run_score(corrupt(perfect)) == 2
    error = capsys.readouterr().err
    assert "system0.csv" in error and message in error


def test_the_result_does_not_overwrite_the_predictions(run_score, perfect, tmp_path):
    assert run_score(perfect, options=["--overwrite", "--json", str(tmp_path / "system0.csv")]) == 2
    assert (tmp_path / "system0.csv").read_text().startswith("block_pred")


def test_two_files_are_compared(run_score, perfect, capsys):
    result = run_score(perfect.assign(block_pred=0)[["clip_id", "block_pred"]], perfect[5:])
    assert result["clips"] == len(perfect) - 5
    assert result["difference"]["labels"]["block"]["f1"] == 1
    assert "system1.csv - system0.csv" in capsys.readouterr().out


def test_a_data_frame_follows_the_rules_for_files(demo_release, perfect):
    result = score_predictions(CONFIG, perfect.set_index("clip_id"), release=demo_release)
    assert result["macro_f1"] == 1
    with pytest.raises(InputError, match="block_pred '7' is neither"):
        score_predictions(CONFIG, perfect.assign(block_pred=7), release=demo_release)


def test_a_threshold_for_probabilities_is_from_zero_to_one(run_score, clips, capsys):
    assert run_score(make_low_probabilities(clips), options=["--threshold", "50"]) == 2
    assert "from 0 to 1, not 50" in capsys.readouterr().err


def test_a_list_of_detections_is_refused_and_a_short_sample_is_not(demo_release):
    everything = demo_release.clips()[["clip_id"]].assign(prediction="block")

    def score_rows(rows):
        return score_predictions("sep28k_cv5_custom", rows, release=demo_release)

    assert score_rows(everything)["labels"]["block"]["recall"] == 1
    assert score_rows(everything[:49])["clips"] == 49
    with pytest.raises(InputError, match="each of its 50 clips has a detection"):
        score_rows(everything[:50])


def test_thresholds_tuned_on_validation_suit_low_probabilities(
    run_score, clips, validation, tmp_path
):
    make_low_probabilities(validation).to_csv(path := tmp_path / "dev.csv", index=False)
    untuned, tuned = (
        run_score(make_low_probabilities(clips)),
        run_score(make_low_probabilities(clips), options=["--tune-on", str(path)]),
    )
    assert (untuned["macro_f1"], untuned["thresholds"]["how"]) == (0, "fixed at 0.5")
    assert tuned["macro_f1"] == 1
    assert tuned["thresholds"] == {
        "how": f"tuned on {len(validation)} validation clips of dev.csv",
        "values": pytest.approx(dict.fromkeys(LABELS, 0.2)),
    }


def test_one_test_clip_among_those_to_tune_on_is_refused(demo_release, clips, validation):
    held_out = make_low_probabilities(pd.concat([validation, clips[:1]]))
    with pytest.raises(InputError, match=f"has 1 of them: {clips['clip_id'][0]}"):
        score_predictions(
            CONFIG, make_low_probabilities(clips), release=demo_release, tune_on=held_out
        )


def test_in_a_comparison_the_system_without_decisions_is_tuned(
    demo_release, clips, validation, perfect
):
    given = {
        "release": demo_release,
        "tune_on": make_low_probabilities(validation),
        "name": ["key", "mine"],
    }
    result = score_predictions(CONFIG, perfect, make_low_probabilities(clips), **given)
    assert [(s["model"], s["thresholds"]["how"][:5]) for s in result["systems"]] == [
        ("key", "the s"),
        ("mine", "tuned"),
    ]
    assert result["difference"]["macro_f1"] == 0
    with pytest.raises(InputError, match="for each of the 2 tables"):
        score_predictions(
            CONFIG, make_low_probabilities(clips), make_low_probabilities(clips), **given
        )


def test_several_files_are_systems_unless_they_are_declared_seeds(run_score, clips, capsys):
    seeds, options = (
        [make_low_probabilities(clips, 0.4, seed) for seed in range(3)],
        ["--threshold", "0.4"],
    )
    each = pd.Series([run_score(seed, options=options)["macro_f1"] for seed in seeds])
    systems = run_score(*seeds, options=options)["systems"]
    assert [system["macro_f1"] for system in systems] == each.tolist()
    result = run_score(*seeds, options=[*options, "--seeds", "--name", "mine"])
    assert result["model"] == "mine" and "3 seeds" in capsys.readouterr().out
    assert result["seeds"]["macro_f1"] == pytest.approx(
        {"mean": each.mean(), "std": each.std(), "count": 3}
    )
    two = run_score(*seeds[:2], options=[*options, "--seeds"])
    assert two["seeds"]["macro_f1"]["mean"] == pytest.approx(each[:2].mean())


def test_scores_by_a_column_of_the_release_or_of_the_file(run_score, clips, perfect, capsys):
    predictions = perfect.copy()
    predictions["take"] = np.where(predictions.index < 20, "early", "late")
    by = run_score(predictions, options=["--by", "speaker", "--by", "take", "--by", "role"])["by"]
    sizes = {name: group["clips"] for name, group in by["speaker"]["groups"].items()}
    assert sizes == clips["speaker"].value_counts().to_dict()
    assert by["take"]["groups"]["early"]["clips"] == 20
    assert by["role"]["groups"]["guest"]["clips"] == (~clips["is_host"]).sum()
    assert "late - early" in capsys.readouterr().out
    assert run_score(predictions, options=["--by", "age"]) == 2


def test_json_on_standard_output_stands_alone(demo_release, perfect, tmp_path, capsys):
    perfect.to_csv(path := tmp_path / "mine.csv", index=False)
    main(["score", CONFIG, str(path), "--release", str(demo_release.directory), "--json", "-"])
    assert json.loads(capsys.readouterr().out)["task"] == "types"


def test_written_predictions_escape_formulas_and_replace_a_file_only_on_request(tmp_path):
    table = pd.DataFrame({"clip_id": ["=cmd_1"], "block_score": [-0.5]})
    (path := tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(InputError, match="overwrite=True"):
        write_predictions(path, table)
    assert path.read_text() == "mine"
    write_predictions(path, table, overwrite=True)
    assert path.read_text() == "clip_id,block_score\n'=cmd_1,-0.5\n"


def test_each_named_system_has_its_own_seeds(demo_release, clips, tmp_path, capsys):
    paths = [str(tmp_path / f"{seed}.csv") for seed in range(4)]
    for seed, path in enumerate(paths):
        make_low_probabilities(clips, 0.4, seed).to_csv(path)
    command = ["score", CONFIG, "--release", str(demo_release.directory), "--json", "-"]
    assert main([*command, "--system", "a", *paths[:2], "--system", "b", *paths[2:]]) == 0
    systems = json.loads(capsys.readouterr().out)["systems"]
    assert [(s["model"], s["seeds"]["count"]) for s in systems] == [("a", 2), ("b", 2)]
    assert main([*command, "--system", *paths]) == 2
    assert "begin with the system's name" in capsys.readouterr().err


def test_a_named_column_applies_to_the_files_that_have_it(run_score, perfect, capsys):
    mine = perfect[["clip_id"]].assign(mymodel=1 - perfect["block_pred"])
    result = run_score(perfect, mine, options=["--prediction-column", "MyModel=block"])
    assert [system["labels"]["block"]["f1"] for system in result["systems"]] == [1, 0]
    assert run_score(perfect, options=["--prediction-column", "mymodel=block"]) == 2
    assert "has no column 'mymodel'" in capsys.readouterr().err


def test_a_one_type_task_scores_that_type_against_fluent_clips(run_score, clips, perfect):
    is_fluent = ~clips[LABELS].any(axis=1) & clips["no_stuttered_words"]
    result = run_score(perfect, options=["--task", "block"])
    assert result["confusion"] == {
        "fluent": {"fluent": is_fluent.sum(), "block": 0},
        "block": {"fluent": 0, "block": clips["block"].sum()},
    }
    assert result["left_out"] == len(clips) - is_fluent.sum() - clips["block"].sum()


def test_only_the_listed_clips_are_scored(run_score, perfect, tmp_path, capsys):
    (perfect["clip_id"][:30] + ".wav").to_csv(path := tmp_path / "list.txt", index=False)
    result = run_score(perfect[10:], options=["--clips", str(path)])
    assert (result["clips"], result["missing"]) == (20, perfect["clip_id"][:10].tolist())
    path.write_text("clip_id\nNowhere_1_2\n")
    assert run_score(perfect, options=["--clips", str(path)]) == 2
    assert "names no test clip" in capsys.readouterr().err


def test_clips_seen_in_training_or_tuning_never_count_as_test_clips(
    run_score, perfect, validation, capsys
):
    others = validation[["clip_id"]].assign(seen_in="validation")
    predictions = pd.concat([perfect, others]).fillna(dict.fromkeys(perfect, 0))
    assert run_score(predictions)["clips"] == len(perfect)
    predictions = perfect.assign(seen_in=pd.Series(["train", "validation"]))
    assert run_score(predictions) == 2
    assert "tuned on 2 of the clips" in capsys.readouterr().err
    result = run_score(predictions, options=["--exclude-seen"])
    assert result["missing"] == perfect["clip_id"][:2].tolist()


def test_errors_are_listed_by_confidence_whatever_their_scale(run_score, clips, tmp_path):
    predictions = clips[["clip_id"]].assign(
        block_prob=clips["block"] * 1.0, interjection_logit=clips["interjection"] * 10.0 - 5
    )
    missed, spurious = clips.index[clips["block"]][0], clips.index[~clips["interjection"]][:2]
    predictions.loc[missed, "block_prob"] = 0.2
    predictions.loc[spurious, "interjection_logit"] = [np.log(1.5), np.log(9)]
    run_score(predictions, options=["--errors", str(path := tmp_path / "errors.csv")])
    errors, expected = pd.read_csv(path), clips.loc[[spurious[1], missed, spurious[0]]]
    assert (
        errors[["clip_id", "speaker"]].values.tolist()
        == expected[["clip_id", "speaker"]].values.tolist()
    )
    assert errors["confidence"].tolist() == pytest.approx([0.9, 0.8, 0.6])
    assert errors["kind"].tolist() == ["false_positive", "false_negative", "false_positive"]
    assert errors["votes"][1] == clips["block_votes"][missed]
    assert run_score(predictions, options=["--errors", str(path)]) == 2


def test_errors_of_a_class_task_have_no_votes_for_fluent(demo_release, perfect):
    never = perfect.assign(block_pred=0)
    errors = find_errors(CONFIG, never, release=demo_release, task="block").set_index("label")
    assert set(errors.loc["block", "kind"]) == {"false_negative"}
    assert len(errors.loc["block"]) == perfect["block_pred"].sum()
    assert errors.loc["fluent", "votes"].isna().all()


@pytest.fixture
def shipped(demo_release, tmp_path, monkeypatch):
    """Two seeds of a reference `svm`, made on the clips with audio: all but the last five."""
    split = open_protocol(CONFIG, release=demo_release)
    split = split.select_clips(split.clips["clip_id"][3:-5])
    seeds = []
    for seed in range(2):
        scores = make_low_probabilities(split.clips.iloc[split.test], 0.4, seed)
        decisions = {f"{label}_pred": scores[f"{label}_prob"] > 0.4 for label in LABELS}
        seeds.append(scores.assign(**decisions).reset_index(drop=True))
    runs = [(split, table) for table in seeds]
    write_reference_predictions(tmp_path / "shipped", "svm", runs, metadata={"parameters": 7})
    monkeypatch.setattr(references, "REFERENCE_DIRECTORY", tmp_path / "shipped")
    return seeds


def test_shipped_predictions_keep_their_decisions_and_round_their_scores(shipped, tmp_path):
    table = read_reference_predictions(tmp_path / "shipped" / f"{CONFIG}.svm.parquet")
    second = table[table["seed"] == 1]
    assert second["block_pred"].tolist() == shipped[1]["block_pred"].tolist()
    assert second["block_prob"].tolist() == pytest.approx(
        shipped[1]["block_prob"].tolist(), abs=0.002
    )
    assert table.attrs == {"parameters": 7}


def test_a_reference_is_compared_on_the_users_clips(run_score, shipped, clips, perfect, tmp_path):
    options = ["--against", "svm", "--name", "a_b", "--table", str(tmp_path / "table.tex")]
    result = run_score(perfect[10:], options=options)
    truth = clips[LABELS][10:-5]
    expected = np.mean(
        [f1_score(truth, s.filter(like="_pred")[10:], average="macro") for s in shipped]
    )
    assert [system["model"] for system in result["systems"]] == ["svm", "a_b"]
    assert result["clips"] == len(clips) - 15
    assert result["difference"]["macro_f1"] == pytest.approx(1 - expected)
    latex = (tmp_path / "table.tex").read_text()
    assert all(text in latex for text in (r"\toprule", r"a\_b", f"{expected:.3f}", "Audit"))


@pytest.mark.parametrize(
    "options",
    [{"filters": {"max_unsure_votes": 0}}, {"task": "binary"}, {"task": "block"}],
    ids=str,
)
def test_a_reference_serves_filters_and_class_tasks(demo_release, shipped, perfect, options):
    result = score_predictions(CONFIG, perfect, against="svm", release=demo_release, **options)
    assert result["systems"][0]["thresholds"]["how"] == "tuned without the test clips"
    assert 0 < result["difference"]["macro_f1"] < 1


def test_a_reference_is_matched_by_its_training_clips(demo_release, shipped, perfect):
    parts = demo_release.splits(CONFIG)
    rows = pd.concat(parts[name][["clip_id"]].assign(split=name) for name in ("train", "test"))
    assert score_predictions(rows, perfect, against="svm", release=demo_release)["systems"]
    for split in (rows[1:], "sep28k_cv5_custom"):
        with pytest.raises(InputError, match=f"training clips of .* are: svm on {CONFIG}"):
            score_predictions(split, perfect, against="svm", release=demo_release)


def test_a_missing_reference_is_refused_with_the_shipped_ones(run_score, shipped, perfect, capsys):
    assert run_score(perfect, options=["--against", "best"]) == 2
    assert (
        f"no such reference. The shipped predictions are: svm on {CONFIG}."
        in capsys.readouterr().err
    )


def test_the_online_subset_is_named_in_the_result(real_sources, tmp_path, capsys):
    clips = open_protocol("sep28k_e").frames()["test"]
    clips[["clip_id"]].assign(block_pred=clips["block"]).to_csv(path := tmp_path / "mine.csv")
    assert main(["score", "sep28k_e", "--online-only", str(path)]) == 0
    assert "on sep28k_e, online subset: 4,157 of 4,157 clips" in capsys.readouterr().out
