"""Which columns of a table are read as predictions, and which never are."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from sep28k.cli import main
from sep28k.corpus import DYSFLUENCIES, UPSTREAM_NAMES, Labels, get_task
from sep28k.errors import InputError
from sep28k.evaluation import score_predictions
from sep28k.evaluation.systems import decide_predictions, read_prediction_files
from synthetic import VOTE_COLUMNS, make_clips, make_split

TYPES = list(DYSFLUENCIES)
CLIPS = make_clips(40)
IDS = CLIPS[["clip_id"]]
TRUTH = (CLIPS[VOTE_COLUMNS] >= 2).set_axis(TYPES, axis=1)
RANDOM = np.random.default_rng(0).random(40)


def read_decided(table, task="types", columns=(), threshold=None):
    split = replace(
        make_split(CLIPS, test=np.arange(40)), task=get_task(task, Labels(DYSFLUENCIES))
    )
    (file,) = read_prediction_files(split, CLIPS, [table], columns, ())
    return decide_predictions(split, CLIPS, file, None, threshold).table


def read_decisions(table, **options):
    decisions = read_decided(table, **options).filter(regex="_pred$")
    return decisions.rename(columns=lambda name: name.removesuffix("_pred"))


def read_classes(values, task, columns=()):
    table = pd.DataFrame(values).assign(clip_id=IDS["clip_id"])
    return read_decisions(table, task=task, columns=columns).idxmax(axis=1).tolist()


@pytest.mark.parametrize(
    "name",
    [
        *("sound_repetition_pred", "Sound Repetitions (score)", "pred_soundrep", "snd.prob"),
        *("SoundRepProba", "probsoundrep", "predicted_prob_sound"),
    ],
)
def test_a_marked_label_is_read_however_it_is_spelt(name):
    decisions = read_decisions(IDS.assign(**{name: RANDOM}))
    assert decisions.to_dict("list") == {"sound_repetition": list(RANDOM >= 0.5)}


@pytest.mark.parametrize("name", ["block", "SoundRep", "label", "y_pred", "score", "y_hat_block"])
def test_other_columns_are_read_only_when_named(name):
    table = IDS.assign(**{name: RANDOM})
    with pytest.raises(InputError, match=f"--prediction-column COLUMN.*'{name}'"):
        read_decisions(table)
    decisions = read_decisions(table, columns=[f"{name}=interjection"])
    assert decisions.to_dict("list") == {"interjection": list(RANDOM >= 0.5)}


def test_a_named_column_replaces_the_marked_ones_of_its_label():
    table = IDS.assign(block=RANDOM, block_pred=0, interjection_pred=1)
    assert read_decisions(table, columns=["block"]).to_dict("list") == {
        "block": list(RANDOM >= 0.5),
        "interjection": [True] * 40,
    }


def test_a_named_column_takes_its_scale_from_the_label():
    table = IDS[:2].assign(output=[0.2, -0.2])
    with pytest.raises(InputError, match="--prediction-column output=block_logit"):
        read_decisions(table, columns=["output=block"])
    assert read_decisions(table, columns=["output=block_logit"])["block"].tolist() == [True, False]
    with pytest.raises(InputError, match="'blok' is not a label of this task"):
        read_decisions(table, columns=["output=blok"])


@settings(max_examples=10)
@given(st.lists(st.sampled_from(["prob", "logit", "score"]), min_size=5, max_size=5))
def test_each_column_has_its_own_scale(scales):
    probabilities = np.random.default_rng(0).random((40, 5))
    logits = np.log(probabilities / (1 - probabilities))
    columns = {
        f"{label}_{scale}": (logits if scale == "logit" else probabilities)[:, index]
        for index, (label, scale) in enumerate(zip(TYPES, scales, strict=True))
    }
    table = IDS.assign(**columns)
    assert (read_decisions(table)[TYPES].to_numpy() == (probabilities >= 0.5)).all()
    binary = read_decisions(table, task="binary")["dysfluent"]
    assert binary.tolist() == (probabilities >= 0.5).any(1).tolist()


def test_one_threshold_is_refused_for_columns_of_two_scales():
    with pytest.raises(InputError, match="differ in scale"):
        read_decisions(IDS.assign(block_logit=RANDOM, interjection_prob=RANDOM), threshold=0.3)


TRUE_TABLES = {
    "flags": TRUTH,
    "flags and votes": pd.concat([TRUTH, CLIPS[VOTE_COLUMNS]], axis=1),
    "upstream's votes": CLIPS[VOTE_COLUMNS].set_axis([UPSTREAM_NAMES[k] for k in TYPES], axis=1),
    "shares": (CLIPS[VOTE_COLUMNS] / 3).round(2).set_axis(TYPES, axis=1),
    "marked": TRUTH.add_prefix("true_"),
    "one type": TRUTH.idxmax(axis=1).where(TRUTH.any(axis=1), "fluent").to_frame("label"),
    "exported": CLIPS[VOTE_COLUMNS].assign(labels="[0, 1, 0, 0, 0]", labels_text="interjection"),
}


@pytest.mark.parametrize("kind", TRUE_TABLES)
@pytest.mark.parametrize("name", ["block_pred", "block_proba"])
def test_true_labels_beside_a_prediction_are_not_read(kind, name):
    decisions = read_decisions(pd.concat([IDS, TRUE_TABLES[kind]], axis=1).assign(**{name: RANDOM}))
    assert decisions.to_dict("list") == {"block": list(RANDOM >= 0.5)}


@pytest.mark.parametrize("kind", TRUE_TABLES)
def test_true_labels_without_a_marked_column_are_refused(kind):
    with pytest.raises(InputError, match=r"has no predictions.*'svm'"):
        read_decisions(pd.concat([IDS, TRUE_TABLES[kind]], axis=1).assign(svm=RANDOM))


def test_a_column_of_names_gives_every_type():
    table = IDS[:3].assign(prediction=["['Block', 'WordRep']", "fluent", "prolongations"])
    expected = [[1, 0, 0, 0, 1], [0, 0, 0, 0, 0], [0, 0, 1, 0, 0]]
    assert read_decisions(table).astype(int).to_numpy().tolist() == expected


def test_class_numbers_need_a_class_task():
    with pytest.raises(InputError, match="--prediction-column prediction=LABEL"):
        read_decisions(IDS[:2].assign(prediction=[0, 1]))


@pytest.mark.parametrize(
    ("values", "columns"),
    [
        ({"prediction": [0, 1]}, []),
        ({"y_pred": [False, True]}, ["y_pred"]),
        ({"prediction": ["Fluent", "block"]}, []),
        ({"prediction": ["LABEL_0", "LABEL_1"]}, []),
        ({"prob": [0.4, 0.5]}, ["prob"]),
        ({"my_logit": [-0.1, 0.1]}, ["my_logit"]),
        ({"stutter_prob": [0.4, 0.6]}, []),
        ({"prob_fluent": [0.6, 0.4]}, []),
        ({"logit_0": [3.0, 2.0], "logit_1": [2.9, 2.1]}, ["logit_0=fluent", "logit_1=dysfluent"]),
        ({"block_pred": [0, 0], "interjection_pred": [0, 1]}, []),
        ({"block_score": [0.4, 0.1], "interjection_score": [0.4, 0.7]}, []),
    ],
    ids=str,
)
def test_binary_predictions_are_read_in_every_form(values, columns):
    assert read_classes(values, "binary", columns) == ["fluent", "dysfluent"]


@pytest.mark.parametrize(
    "values",
    [
        {"prediction": [0, 1]},
        {"prediction": ["prolongation", "block"]},
        {"block_prob": [0.4, 0.6], "interjection_prob": [0.9, 0.9]},
        {"block_logit": [-0.4, 0.4]},
    ],
    ids=str,
)
def test_one_type_predictions_are_read_in_every_form(values):
    assert read_classes(values, "block") == ["fluent", "block"]


@pytest.mark.parametrize(
    "values",
    [
        {"prediction": [0, 1, 3]},
        {"prediction": ["no stutter", "Block", "prolong"], "score": [0.9, 0.8, 0.7]},
        {
            "fluent_prob": [0.4, 0.3, 0.3],
            "block_prob": [0.3, 0.4, 0.3],
            "pro_prob": [0.3, 0.3, 0.4],
        },
        {"fluent_score": [9, 3, 3], "block_score": [3, 4, 3], "pro_score": [3, 3, 4]},
        {"prob_block": [0.4, 0.9, 0.6], "prob_prolong": [0.3, 0.8, 0.7]},
        {
            "block_pred": [0, 1, 1],
            "block_score": [0, 1, 2],
            "pro_pred": [0, 0, 1],
            "pro_score": [0, 5, 5],
        },
    ],
    ids=str,
)
def test_single_class_predictions_are_read_in_every_form(values):
    assert read_classes(values, "single") == ["fluent", "block", "prolongation"]


def test_the_windows_of_a_clip_give_it_their_highest_score():
    files = [f"audio/{name}.wav" for name in IDS["clip_id"][[0, 0, 1]]]
    windows = {"file": files, "start_seconds": [0, 1.5, 0], "stop_seconds": [3, 4.5, 3]}
    values = {"block_pred": [0, 1, 0], "block_score": [0.1, 0.3, 0.2], "seen_in": ["", "train", ""]}
    table = read_decided(pd.DataFrame(windows | values))[["clip_id", *values]].fillna("")
    assert table.to_numpy().tolist() == [["A_0_0", True, 0.3, "train"], ["A_0_1", False, 0.2, ""]]


@pytest.mark.parametrize(
    ("config", "name", "columns", "expected"),
    [
        ("sep28k_x", "short-names.csv", [], {"block": 1, "prolongation": 1}),
        ("sep28k_x", "one-class-column.csv", ["label"], {"block": 1, "prolongation": 1}),
        ("sep28k_x", "truth-beside-predictions.csv", [], {"block": 0, "interjection": 0}),
        ("sep28k_e", "scoring/class-numbers.csv", ["y_pred=interjection"], {"interjection": 0.75}),
    ],
)
def test_users_files_get_their_right_scores(cases, config, name, columns, expected):
    labels = score_predictions(config, cases / name, prediction_columns=columns)["labels"]
    assert {label: labels[label]["f1"] for label in expected} == expected


@pytest.mark.parametrize(
    ("config", "name", "task"),
    [
        ("sep28k_x", "one-class-column.csv", None),
        ("sep28k_e", "scoring/class-numbers.csv", "single"),
    ],
)
def test_users_files_without_a_marked_column_are_refused(cases, config, name, task):
    with pytest.raises(InputError, match="--prediction-column"):
        score_predictions(config, cases / name, task=task)


def test_users_files_for_their_own_corpus_get_their_right_scores(cases, tmp_path, capsys):
    directory, release = cases / "scoring", str(tmp_path / "release")
    assert main(["build", "--labels", str(directory / "corpus.csv"), "--out", release]) == 0
    command = ["score", "split_custom", "--release", release, "--json", "-"]
    own_truth = [*command, str(directory / "own-truth.csv"), "--task", "binary"]
    assert main(own_truth) == 2
    assert "--prediction-column" in capsys.readouterr().err
    assert main([*own_truth, "--prediction-column", "mymodel"]) == 0
    assert json.loads(capsys.readouterr().out)["macro_f1"] == pytest.approx(0.459, abs=0.0005)
    assert main([*command, str(directory / "logit-and-probability.csv")]) == 0
    labels = json.loads(capsys.readouterr().out)["labels"]
    assert (labels["block"]["f1"], labels["interjection"]["f1"]) == (1, 1)


@pytest.mark.parametrize("task", ["types", "block", "binary"])
@pytest.mark.parametrize("placeholder", ["?", "-", "block;?"])
def test_a_placeholder_is_not_read_as_a_prediction_of_no_dysfluency(task, placeholder):
    with pytest.raises(InputError, match="is not one of"):
        read_decisions(IDS[:2].assign(prediction=["block", placeholder]), task=task)


def test_an_empty_list_of_class_names_predicts_no_dysfluency():
    table = IDS[:4].assign(prediction=["['block']", "[]", "", "block;"])
    assert read_decisions(table).sum(axis=1).tolist() == [1, 0, 0, 1]
