"""Tables in SEP-28k's format, as users save them."""

import pandas as pd
import pytest

from corpora import make_label_table, write_corpus
from sep28k.corpus import read_corpus
from sep28k.errors import InputError
from sep28k.io import table_limits

ROWS = [
    {"Show": "Café Talk", "EpId": "010", "ClipId": 0, "Block": 2, "clip_silhouette_score": 0.25},
    {"Show": "Café Talk", "EpId": "010", "ClipId": 1, "Block": 0, "clip_silhouette_score": -0.5},
    {"Show": "B", "EpId": "3", "ClipId": 7, "Block": 3, "clip_silhouette_score": 0.125},
]
CLEAN = make_label_table(ROWS).to_csv(index=False, lineterminator="\n")


def read_as_corpus(tmp_path, text):
    (tmp_path / "saved.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_corpus(tmp_path / "saved.csv")


def test_ids_keep_the_episode_as_text(tmp_path):
    clips = read_as_corpus(tmp_path, CLEAN).clips
    assert clips["clip_id"].tolist() == ["Café Talk_010_0", "Café Talk_010_1", "B_3_7"]
    assert clips["block_votes"].tolist() == [2, 0, 3]
    assert clips["published_silhouette"].tolist() == [0.25, -0.5, 0.125]


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "My labels, final\n\n" + text.replace("\n", "\n,,,\n"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
        lambda text: text.replace(",64000,", ",64000.0,"),
        lambda text: text.replace("\n", ",,\n"),
        lambda text: text.replace("B,3,7", "B,3.0,7.0"),
        lambda text: text.replace("é ", "e\u0301\xa0"),
        lambda text: text.replace("Café Talk,010,1", "CAFÉ TALK,10,1"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, transform):
    pd.testing.assert_frame_equal(
        read_as_corpus(tmp_path, transform(CLEAN)).clips, read_as_corpus(tmp_path, CLEAN).clips
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Block": 4}, "row 3: block '4' is not 0 to 3 votes"),
        ({"Block": ""}, "row 3: block '' is empty"),
        ({"ClipId": 0}, "row 3: clip '0' occurs twice"),
        ({"Start": -1}, "row 3: start '-1' is negative"),
        ({"Stop": 100}, "row 3: stop '100' is not after the start"),
        ({"Start": 4, "Stop": 7}, "offsets count samples"),
        ({"Start": "64.000"}, "row 3: start '64.000' is not a whole number"),
        ({"Start": 10**13, "Stop": 10**13 + 48000}, "24 hours"),
        ({"Show": "../up"}, "row 3: show '../up' cannot be part of a file name"),
        ({"EpId": ".."}, "cannot be part of a file name"),
    ],
)
def test_an_invalid_value_is_reported_with_its_file_and_row(tmp_path, change, message):
    table = make_label_table(ROWS).astype(object)
    table.loc[1, list(change)] = list(change.values())
    with pytest.raises(InputError, match=r"saved\.csv") as error:
        read_as_corpus(tmp_path, table.to_csv(index=False))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.partition("\n")[0], "has no rows"),
        (CLEAN.replace("Stop", "Other"), "need both start and stop. Its columns are 'Show'"),
        (CLEAN.replace("Music", "Block"), "occurs twice"),
        (CLEAN[:-12], "fields where the header has 18"),
        (CLEAN.replace("B,3", "B,C,3"), "row 4: more fields"),
        (CLEAN.encode("cp1252"), "row 2: not UTF-8"),
        (b"PAR1 and no more", "cannot be read"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_as_corpus(tmp_path, content)


def test_a_table_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table_limits, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        read_as_corpus(tmp_path, CLEAN)


def test_episodes_match_without_a_header_or_leading_zeros(tmp_path):
    write_corpus(tmp_path, ROWS)
    (tmp_path / "e.csv").write_text("b, one, http://x/1, B, 3\nc, two, http://x/2, Café Talk, 10\n")
    episodes = read_corpus(tmp_path / "labels.csv", tmp_path / "e.csv").episodes
    assert episodes[["episode", "url"]].to_numpy().tolist() == [
        ["010", "http://x/2"],
        ["3", "http://x/1"],
    ]


def test_a_clip_of_an_unlisted_episode_is_named(tmp_path):
    with pytest.raises(InputError, match=r"labels\.csv, row 4: episode '3' .* not in .*episodes"):
        write_corpus(tmp_path, ROWS, [{"Show": "Café Talk", "EpId": "010"}])
