import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from sep28k.corpus import LABELS, Labels, get_task
from sep28k.errors import InputError


def make_votes(*rows):
    table = pd.DataFrame(rows, columns=LABELS).fillna(0).astype(int)
    return table.add_suffix("_votes")


def get_classes(task, clips):
    targets = task.compute_targets(clips)
    pairs = zip(targets.truth, targets.kept, strict=True)
    return [task.classes[row.argmax()] if kept else None for row, kept in pairs]


@pytest.mark.parametrize(
    ("clip", "binary", "single"),
    [
        ({"no_stuttered_words": 2, "block": 1}, "fluent", "fluent"),
        ({"no_stuttered_words": 1}, None, None),
        ({"block": 2}, "dysfluent", "block"),
        ({"block": 2, "interjection": 3}, "dysfluent", None),
        ({"block": 2, "no_stuttered_words": 2}, "dysfluent", None),
        ({"interjection": 2, "no_stuttered_words": 3}, "dysfluent", "interjection"),
    ],
)
def test_a_clip_gets_its_class_or_is_left_out(clip, binary, single):
    assert [get_classes(get_task(t), make_votes(clip))[0] for t in ("binary", "single")] == [
        binary,
        single,
    ]


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        ({"no_stuttered_words": 3}, "fluent"),
        ({"block": 2}, "block"),
        ({"block": 2, "prolongation": 3}, "block"),
        ({"prolongation": 3}, None),
        ({"interjection": 2, "no_stuttered_words": 3}, None),
        ({"block": 1}, None),
    ],
)
def test_a_type_is_a_task_against_fluent_clips(clip, expected):
    task = get_task("Block")
    assert (task.classes, task.exclusive) == (("fluent", "block"), True)
    assert get_classes(task, make_votes(clip)) == [expected]


def test_only_the_types_of_the_corpus_are_tasks():
    labels = Labels(("block", "music", "laugh"))
    assert get_task("laugh", labels).classes == ("fluent", "laugh")
    for name in ("music", "prolongation"):
        with pytest.raises(InputError, match="choose from types, binary, single, block, laugh"):
            get_task(name, labels)


def test_a_corpus_brings_its_own_labels_and_raters():
    task = get_task("single", Labels(("block", "modified", "music"), raters=1))
    clips = pd.DataFrame({"block_votes": [0, 1, 0], "modified_votes": [0, 0, 1]})
    assert get_classes(task, clips) == ["fluent", "block", "modified"]
    with pytest.raises(InputError, match="from 1 to 1"):
        get_task("types", task.labels, min_votes=2)


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12), st.integers(1, 3))
def test_the_tasks_agree_with_each_other(row, min_votes):
    types, binary, single = (
        get_task(name, min_votes=min_votes).compute_targets(make_votes(row))
        for name in ("types", "binary", "single")
    )
    assert binary.truth[0, 1] == types.truth.any()
    assert binary.kept >= single.kept
    if single.kept[0]:
        np.testing.assert_equal(single.truth[:, 1:], types.truth)


def test_the_tasks_have_their_sizes_on_the_real_labels(real_corpus):
    clips = real_corpus.clips.query("not supplement")
    assert get_task("binary").compute_targets(clips).truth.sum(0).tolist() == [12_419, 14_022]
    assert get_task("single").compute_targets(clips).kept.sum() == 23_288
    # Counted from the votes, without the task.
    assert get_task("block").compute_targets(clips).truth.sum(0).tolist() == [
        12_419,
        (clips["block_votes"] >= 2).sum(),
    ]
