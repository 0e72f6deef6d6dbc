"""Metrics, intervals and comparisons."""

import hashlib
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.stats import power_divergence, ttest_rel
from sklearn import metrics

from sep28k.corpus import DYSFLUENCIES, Labels, get_task
from sep28k.errors import InputError
from sep28k.evaluation import (
    as_text,
    build_predictions_table,
    compare_systems,
    make_grouped_protocol,
    read_result,
    score_split,
    write_result,
)
from sep28k.evaluation.aligned import AlignedPredictions, compute_difference
from sep28k.evaluation.metrics import Resamples, compute_average_precision, compute_vote_fit
from synthetic import VOTE_COLUMNS, make_clips, make_split


def make_protocol(clips):
    return make_grouped_protocol(make_split(clips))


def compare_tables(first, second, split=None):
    return compare_systems(split or PROTOCOL, {"first": [first], "second": [second]})


CLIPS = make_clips(600, speakers=30)
PROTOCOL = make_protocol(CLIPS)


def make_predictions(noise, seed=0, clips=CLIPS):
    random, table = np.random.default_rng(seed), clips[["clip_id"]].copy()
    for label in DYSFLUENCIES:
        predictions = clips[f"{label}_votes"] / 3 + random.normal(0, noise, len(clips))
        table[f"{label}_pred"], table[f"{label}_score"] = predictions >= 0.5, predictions.clip(0, 1)
    return table


def test_scores_equal_scikit_learns_overall_by_show_and_by_fold():
    predictions = make_predictions(0.4)
    result = score_split(PROTOCOL, predictions.sample(frac=1, random_state=0))
    for scores, rows in [
        (result, CLIPS.index),
        (result["shows"]["B"], CLIPS.index[CLIPS["show"] == "B"]),
        (result["folds"]["fold_2"], PROTOCOL.folds[2].test),
    ]:
        truth, predicted = (
            CLIPS.loc[rows, VOTE_COLUMNS] >= 2,
            predictions.filter(like="_pred").loc[rows],
        )
        block, is_block = scores["labels"]["block"], truth["block_votes"]
        assert scores["macro_f1"] == pytest.approx(
            metrics.f1_score(truth, predicted, average="macro")
        )
        assert [block["precision"], block["recall"], block["f1"]] == pytest.approx(
            metrics.precision_recall_fscore_support(
                is_block, predicted["block_pred"], average="binary"
            )[:3]
        )
        assert block["average_precision"] == pytest.approx(
            metrics.average_precision_score(is_block, predictions.loc[rows, "block_score"])
        )
    by_fold = pd.Series([fold["macro_f1"] for fold in result["folds"].values()])
    mean = result["fold_mean"]["macro_f1"]
    assert (mean["mean"], mean["std"]) == pytest.approx((by_fold.mean(), by_fold.std()))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.booleans()), max_size=25))
def test_a_resample_is_scored_as_if_its_speakers_clips_were_repeated(rows):
    speakers, scores, truth = map(np.array, zip((0, 2, True), (1, 2, False), *rows, strict=True))
    resamples = Resamples.draw_bootstrap(speakers)
    areas, f1 = (
        resamples.score_ranking(scores, truth),
        resamples.score_decisions(scores > 1, truth)["f1"],
    )
    assert compute_average_precision(scores, truth) == pytest.approx(areas[0])
    for index in range(4):
        repeated = np.repeat(
            np.arange(len(truth)), resamples.counts[resamples.units, index].astype(int)
        )
        if truth[repeated].any():
            assert f1[index] == pytest.approx(
                metrics.f1_score(truth[repeated], scores[repeated] > 1)
            )
            assert areas[index] == pytest.approx(
                metrics.average_precision_score(truth[repeated], scores[repeated])
            )
        else:
            assert np.isnan(f1[index]) and np.isnan(areas[index])


def test_intervals_reflect_the_number_of_speakers_not_of_clips():
    # Half of the 30 speakers are always found and half never: recall is a mean of 30 coin tosses.
    clips = CLIPS.assign(block_votes=3)
    predictions = clips[["clip_id"]].assign(block_pred=clips["show"] == "A")
    low, high = score_split(make_protocol(clips), predictions)["labels"]["block"]["recall_interval"]
    assert (low, high) == pytest.approx((10 / 30, 20 / 30), abs=0.035)


def test_two_speakers_who_agree_still_give_an_interval_as_wide_as_their_clips_do():
    clips = make_clips(100, speakers=2).assign(block_votes=3)
    predictions = clips[["clip_id"]].assign(block_pred=clips.index % 2 == 0)
    bounds = score_split(make_protocol(clips), predictions)["labels"]["block"]["recall_interval"]
    assert bounds == pytest.approx((0.4, 0.6), abs=0.015)  # 100 coin tosses


def test_one_speaker_gives_no_interval():
    result = score_split(PROTOCOL, make_predictions(0.4)[:20])
    assert result["macro_f1"] > 0 and result["macro_f1_interval"] is None
    assert "too few" in as_text(result)


def test_a_label_without_positives_in_a_fold_is_undefined_there():
    clips = CLIPS.copy()
    clips.loc[PROTOCOL.folds[0].test, "block_votes"] = 1
    result = score_split(make_protocol(clips), make_predictions(0.4))
    labels = dict(result["folds"]["fold_0"]["labels"])
    block = labels.pop("block")
    assert [block[name] for name in ("f1", "precision", "recall", "average_precision")] == [
        None
    ] * 4
    others = np.mean([each["f1"] for each in labels.values()])
    assert result["folds"]["fold_0"]["macro_f1"] == pytest.approx(others)
    assert result["fold_mean"]["labels"]["block"]["count"] == 4
    assert "undefined" in as_text(result)


def test_the_fit_to_votes_follows_the_definitions():
    fit = compute_vote_fit(np.array([0.5, 0.1]), np.array([2 / 3, 0]))
    g2 = [
        power_divergence(votes, expected, lambda_="log-likelihood").statistic
        for votes, expected in [([2, 1], [1.5, 1.5]), ([0, 3], [0.3, 2.7])]
    ]
    assert fit["g2"] == pytest.approx(np.mean(g2))
    assert fit["sse"] == pytest.approx((2 / 36 + 2 / 100) / 2)
    assert fit["pc"] == pytest.approx(((0.5 + 1 / 3) + (0 + 0.9)) / 2)


def test_chance_is_the_fit_of_a_constant_and_not_the_class_prior():
    clips = CLIPS[:8].assign(block_votes=[0, 0, 0, 1, 3, 0, 0, 3])
    protocol = make_split(clips, train=np.arange(5), test=np.arange(5, 8))
    chance = score_split(protocol, make_predictions(0.4)[:8])["labels"]["block"]["chance"]
    mean = 4 / 15  # The training clips' vote share; their median is 0, and the label's rate 1/5.
    assert chance["sse"] == pytest.approx(2 * (2 * mean**2 + (1 - mean) ** 2) / 3)
    assert chance["pc"] == pytest.approx((2 * (1 - mean) + mean) / 3)
    assert chance["highest_pc"] == pytest.approx(2 / 3)
    assert chance["f1"] == pytest.approx(metrics.f1_score([0, 0, 1], [1, 1, 1]))


def test_coverage_and_hash_describe_the_clips_scored():
    kept = CLIPS["clip_id"][::3]
    result = score_split(PROTOCOL.select_clips(kept), make_predictions(0.4))
    assert result["coverage"] == {"scored": 200, "total": 600, "share": 1 / 3}
    assert result["shows"]["A"]["coverage"]["total"] == 300
    assert result["folds"]["fold_0"]["coverage"]["total"] == 120
    listed = "\n".join(sorted(kept)) + "\n"
    assert result["clips_sha256"] == hashlib.sha256(listed.encode()).hexdigest()


def test_a_paired_interval_detects_a_gain_that_separate_intervals_hide():
    first = make_predictions(0.5)
    second = first.copy()
    second[::12] = make_predictions(0)[::12]
    result = compare_tables(first, second)
    before, after = (score_split(PROTOCOL, each) for each in (first, second))

    difference = result["difference"]
    assert after["macro_f1_interval"][0] < before["macro_f1_interval"][1]
    assert difference["macro_f1"] == pytest.approx(after["macro_f1"] - before["macro_f1"])
    assert difference["macro_f1_interval"][0] > 0 and difference["macro_f1_p"] < 0.01


def test_systems_are_compared_on_the_clips_that_they_share():
    predictions = make_predictions(0.5)
    result = compare_tables(predictions[:400], predictions[250:])
    assert result["clips"] == 150
    assert result["difference"]["macro_f1_interval"] == [0, 0]
    assert result["difference"]["macro_f1_p"] == 1
    with pytest.raises(InputError, match="in common"):
        compare_tables(predictions[:250], predictions[250:])


def test_a_result_file_opens_again_and_other_files_are_named(tmp_path):
    path, result = tmp_path / "result.json", score_split(PROTOCOL, make_predictions(0.4))
    write_result(path, result)
    assert read_result(path) == result
    write_result(path, result | {"version": 2}, overwrite=True)
    with pytest.raises(InputError, match="newer"):
        read_result(path)
    for text in ("", "[1]", '{"format": "other", "version": 1}'):
        path.write_text(text)
        with pytest.raises(InputError, match=r"result\.json: not a result"):
            read_result(path)


@pytest.mark.parametrize("name", ["binary", "single"])
def test_a_class_task_is_scored_as_scikit_learn_does(name):
    task = get_task(name, Labels(DYSFLUENCIES))
    clips = CLIPS[task.compute_targets(CLIPS).kept]
    protocol = replace(make_protocol(clips), task=task)
    has = protocol.clips[VOTE_COLUMNS].to_numpy() >= 2
    truth = has.any(1) * (1 + has.argmax(1) * (name == "single"))
    predictions = np.eye(len(task.classes))[truth] + np.random.default_rng(0).normal(
        size=protocol.truth.shape
    )
    result = score_split(
        protocol, build_predictions_table(protocol.clips["clip_id"], task, predictions)
    )

    predicted = predictions.argmax(1)
    assert (result["task"], result["min_votes"]) == (name, 2)
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert result["uar"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    confusion = [list(row.values()) for row in result["confusion"].values()]
    assert confusion == metrics.confusion_matrix(truth, predicted).tolist()
    assert result["accuracy_chance"] == np.bincount(truth).max() / len(truth)
    assert result["uar_chance"] == 1 / len(task.classes)
    assert result["uar_interval"][0] < result["uar"] < result["uar_interval"][1]
    assert "UAR" in as_text(result)


def test_the_gap_between_groups_of_the_same_speakers_is_paired():
    # Half of the speakers are never found; the others always, but for every tenth late clip.
    clips = CLIPS.assign(block_votes=3, take=np.where(CLIPS.index % 2, "late", "early"))
    predictions = clips[["clip_id"]].assign(
        block_pred=(clips["show"] == "A") & (clips.index % 20 != 1)
    )
    found = score_split(make_protocol(clips), predictions, by=["take"])["by"]["take"]
    early, late = (found["groups"][name]["labels"]["block"] for name in ("early", "late"))
    (gap,) = found["gaps"]
    assert (gap["first"], gap["labels"]["block"]["recall"]) == ("early", pytest.approx(-0.05))
    assert late["recall_interval"][1] > early["recall"]
    assert gap["labels"]["block"]["recall_interval"] == pytest.approx((-2 / 30, -1 / 30), abs=0.004)


def test_a_gap_to_a_single_speaker_has_no_interval():
    clips = CLIPS.assign(is_host=CLIPS["speaker"] == "s00")
    (gap,) = score_split(make_protocol(clips), make_predictions(0.4), by=["role"])["by"]["role"][
        "gaps"
    ]
    assert gap["macro_f1"] is not None and gap["macro_f1_interval"] is None


def test_a_gap_is_the_difference_of_its_rows_or_names_its_labels():
    predictions = make_predictions(0.4)
    result = score_split(PROTOCOL, predictions, by=["show"])
    groups, (gap,) = result["by"]["show"]["groups"], result["by"]["show"]["gaps"]
    assert gap["macro_f1"] == pytest.approx(groups["B"]["macro_f1"] - groups["A"]["macro_f1"])
    assert "rests on the labels" not in as_text(result)

    clips = CLIPS.assign(block_votes=CLIPS["block_votes"].where(CLIPS["show"] == "A", 0))
    result = score_split(make_protocol(clips), predictions, by=["show"])
    others = [label for label in DYSFLUENCIES if label != "block"]
    assert result["by"]["show"]["gaps"][0]["macro_labels"] == others
    assert f"B - A rests on the labels that both groups have: {', '.join(others)}" in as_text(
        result
    )


def test_speaker_in_train_separates_the_voices_that_the_system_has_seen():
    # Each speaker has 20 clips, so the test clips 110 to 119 are of a training speaker.
    split = make_split(CLIPS, train=np.arange(110), test=np.arange(110, 200))
    result = score_split(split, make_predictions(0.4), by=["speaker_in_train"])
    groups = result["by"]["speaker_in_train"]["groups"]
    assert {name: group["clips"] for name, group in groups.items()} == {"False": 80, "True": 10}


def test_unknown_speakers_are_not_counted_and_give_no_p_value():
    split = make_protocol(CLIPS.assign(speaker=None, episode=CLIPS["clip_id"]))
    result = score_split(split, make_predictions(0.4))
    assert result["speakers"] is None and result["shows"]["A"]["speakers"] is None
    assert "speakers unknown" in as_text(result) and "600 speakers" not in as_text(result)
    comparison = compare_tables(make_predictions(0.9), make_predictions(0.1), split)
    assert (
        comparison["difference"]["macro_f1"] > 0 and comparison["difference"]["macro_f1_p"] is None
    )


def test_reliability_follows_the_effective_speaker_count():
    # One speaker has 300 clips and fifteen have 20: 600² / (300² + 15 * 20²) = 3.75.
    clips = CLIPS.assign(speaker=CLIPS["speaker"].where(CLIPS["show"] == "B", "host"))
    result = score_split(make_protocol(clips), make_predictions(0.4))
    assert (result["speakers"], result["effective_speakers"]) == (16, 3.75)
    assert "too few" in as_text(result)
    assert "too few" not in as_text(score_split(PROTOCOL, make_predictions(0.4)))


def test_the_p_value_of_a_mean_over_equal_speakers_is_that_of_a_t_test():
    split, rng = make_protocol(CLIPS.assign(block_votes=3)), np.random.default_rng(0)
    decisions = rng.random((2, 600)) < [[0.5], [0.55]]
    first, second = (CLIPS[["clip_id"]].assign(block_pred=values) for values in decisions)
    difference = compare_tables(first, second, split)["difference"]["labels"]["block"]
    expected = ttest_rel(*decisions[::-1].reshape(2, 30, 20).mean(2))
    assert difference["recall_p"] == pytest.approx(expected.pvalue)
    assert difference["recall_interval"] == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize("sizes", [[300, 200, 60, 40], [250, 70, *[20] * 14]], ids=len)
def test_equal_systems_rarely_differ_where_few_speakers_have_most_clips(sizes):
    rng, speakers = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    split = make_protocol(CLIPS.assign(speaker=speakers.astype(str)))
    rows, jackknife = np.arange(600), Resamples.make_jackknife(speakers)

    def simulate_metrics():
        skill = rng.normal(1.5, 0.5, len(sizes))[speakers]
        decisions = skill * split.truth[:, 0] + rng.normal(size=600) > 1
        system = AlignedPredictions(split, rows, {"block": decisions}, {}, {})
        return system.compute_metrics(rows, jackknife)

    tests = [
        compute_difference(simulate_metrics(), simulate_metrics(), split, [rows])
        for _ in range(600)
    ]
    assert np.mean([test["labels"]["block"]["f1_p"] < 0.05 for test in tests]) <= 0.065


def test_a_system_with_several_seeds_is_compared_by_their_mean():
    systems = {
        "a": [make_predictions(0.6, seed) for seed in range(3)],
        "b": [make_predictions(0.5)],
        "c": [make_predictions(0.3, seed) for seed in range(2)],
    }
    means = {
        name: np.mean([score_split(PROTOCOL, table)["macro_f1"] for table in tables])
        for name, tables in systems.items()
    }
    result = compare_systems(PROTOCOL, systems)
    assert {
        (d["first"], d["second"]): d["macro_f1"] for d in result["differences"]
    } == pytest.approx(
        {(first, second): means[second] - means[first] for first, second in combinations("abc", 2)}
    )
    assert result["difference"]["macro_f1"] == pytest.approx(means["c"] - means["a"])
    assert all(f"{mean:.3f}" in as_text(result) for mean in means.values())


def test_agreement_equals_that_of_the_individual_ratings():
    ratings = np.arange(3) < CLIPS[["block_votes"]].to_numpy()
    block = score_split(PROTOCOL, make_predictions(0.4))["labels"]["block"]
    observed = np.mean([ratings[:, a] == ratings[:, b] for a, b in combinations(range(3), 2)])
    by_chance = ratings.mean() ** 2 + (1 - ratings.mean()) ** 2
    assert block["kappa"] == pytest.approx((observed - by_chance) / (1 - by_chance))
    others = np.concatenate([np.delete(ratings, rater, 1).all(1) for rater in range(3)])
    assert block["rater_f1"] == pytest.approx(metrics.f1_score(others, ratings.T.ravel()))


def test_unanimous_clips_are_scored_for_each_label():
    predictions, is_unanimous = make_predictions(0.6), CLIPS["block_votes"].isin([0, 3])
    block = score_split(PROTOCOL, predictions)["unanimous"]["labels"]["block"]
    truth, decisions = (
        CLIPS["block_votes"][is_unanimous] == 3,
        predictions["block_pred"][is_unanimous],
    )
    assert block["clips"] == is_unanimous.sum()
    assert block["f1"] == pytest.approx(metrics.f1_score(truth, decisions))


def test_the_fit_to_votes_is_shown_only_when_verbose():
    result = score_split(PROTOCOL, make_predictions(0.4))
    assert "kappa" in as_text(result) and "G2" not in as_text(result)
    assert f"{result['labels']['block']['g2']:.3f}" in as_text(result, verbose=True)
