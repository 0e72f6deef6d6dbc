"""The one reader of users' tables, and the matching of their rows to clips."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from sep28k.corpus import CLIP_COLUMNS, find_clip_columns, match_clips
from sep28k.errors import InputError
from sep28k.io import escape_csv_formulas, normalize_part_names, read_table

FRAME = pd.DataFrame(
    {"Name": ["Nan", None, "=1+1"], "Ep": ["010", "7", "x"], "N": [1, 20, 3], "P": [0.5, None, 1]}
)
COLUMNS = dict.fromkeys(("name", "ep", "n", "p"), ())
IDS = ["S_1_0", "S_1_1", "S_2_0"]


def write_file(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def write_workbook(frame, path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["My notes"]}).to_excel(book, sheet_name="notes", index=False)
        escape_csv_formulas(frame).to_excel(book, sheet_name="data", index=False, startrow=2)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv", lambda frame, path: escape_csv_formulas(frame).to_csv(path, index=False)),
        ("r.csv", lambda frame, path: frame.to_csv(path, na_rep="NA")),
        ("t.tsv.GZ", lambda frame, path: frame.to_csv(path, sep="\t", compression="gzip")),
        ("t.jsonl", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("t.jsonl.gz", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("t.json", lambda frame, path: frame.to_json(path, orient="records", indent=1)),
        ("lines.json", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("array.jsonl", lambda frame, path: frame.to_json(path, orient="records")),
        ("keyed.json", lambda frame, path: frame.to_json(path, orient="index")),
        ("columns.json", lambda frame, path: frame.to_json(path)),
        ("lists.json", lambda frame, path: path.write_text(json.dumps(frame.to_dict("list")))),
        ("t.parquet", lambda frame, path: frame.assign(v=[[1], [2], []]).to_parquet(path)),
        ("t.xlsx", write_workbook),
        (None, None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_format_gives_the_same_values(tmp_path, name, save):
    if save:
        save(FRAME, tmp_path / name)
    table = read_table(tmp_path / name if save else FRAME, COLUMNS)
    assert table.get_names("name").tolist() == ["Nan", pd.NA, "=1+1"]
    assert table.get_ids("ep").tolist() == ["010", "7", "x"]
    assert table.parse_integers("n").tolist() == [1, 20, 3]
    assert table.parse_floats("p", nullable=True).fillna(-1).tolist() == [0.5, -1, 1]


@pytest.mark.parametrize(
    "text",
    [
        'n,name\n1,a\n2,"um, he said\n3,c\n4,d\n',
        'n,name\n1,a\n2,"um\n3,c\n4,so he said"\n5,e\n',
        'n,name\n1,a\n2,"um',
        'n,name\n1,a\n2,"um\n' + "3,ccccccccc\n" * 20_000,
    ],
    ids=["to the end", "closed rows later", "in the last row", "in a long file"],
)
def test_an_open_quote_is_an_error_that_names_its_row(tmp_path, text):
    with pytest.raises(InputError, match=r"t\.csv, row 3: a quote"):
        read_table(write_file(tmp_path, text), COLUMNS)


def test_a_quoted_line_break_is_text(tmp_path):
    table = read_table(write_file(tmp_path, 'n,p,name\n1,0,"um,\nwell"\n2,0,b\n'), COLUMNS)
    assert table.get_text("name").tolist() == ["um,\nwell", "b"]


def test_full_width_digits_are_digits_and_others_are_refused(tmp_path):
    table = read_table(write_file(tmp_path, "n,p\n\uff11\uff12,\u0663\n"), COLUMNS)
    assert table.parse_integers("n").tolist() == [12]
    for read in (table.parse_integers, table.parse_floats):
        with pytest.raises(InputError, match="row 2: p"):
            read("p")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "who,how many\na,1", "lacks these columns: n. Its columns are 'who', 'how many'"),
        ("t.csv", "n,N\n1,2", "occurs twice"),
        ("t.csv.gz", "n\n1", "Not a gzipped file"),
        ("t.csv.gz", gzip.compress(b"n\n1" * 99, mtime=0)[:20], "ended before"),
        ("t.xlsx", "n\n1", "workbook cannot be read"),
        ("t.jsonl", '{"n": 1}\n\n[2]', "row 3: not a JSON object"),
        ("t.jsonl", "", "is empty"),
        ("t.json", '[{"n": 1},', "not a JSON table"),
        ("t.json", "3", "not a JSON table"),
        ("t.json", "[]", "is empty"),
        pytest.param("t.json", "[" * 200_000, "not a JSON table", id="deep nesting"),
    ],
)
def test_an_invalid_file_is_named_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_table(write_file(tmp_path, content, name), COLUMNS, required=["n"])


@pytest.mark.parametrize(
    "text",
    [
        "whatever,label\nmy data/Block/S_1_1.wav,block\nS_2_0.flac,name",
        "My list\n\nwhatever;label\nS_1_1;x\nS_2_0;y",
        "ClipId,EpId,rel_path\n1,1,C:\\clips\\S\\1\\1.wav\n0,2,C:\\clips\\S\\2\\0.wav",
        "Show,EpId,ClipId,clip_id\nS,1,1,S_1_1\nS,2,0,S_2_0",
        "show,episode,clip,nearest\nS,1,1,S_1_0\nS,2,0,S_1_0",
        "S_1_1.wav\nS_2_0.wav",
        "S_1_1(1)\nS_2_0 (2).wav",
        "File;p;q\nwav/S_1_1.wav;0,15;0,9\nwav/S_2_0.wav;0,5;0,25",
        "clips/S_1_1.wav,block\nclips/S_2_0.wav,block",
    ],
)
def test_the_clips_are_found_by_their_values(tmp_path, text):
    table = read_table(write_file(tmp_path, text), CLIP_COLUMNS | {"block": (), "name": ()})
    assert match_clips(table, IDS)[0].tolist() == ["S_1_1", "S_2_0"]


def test_numbered_clips_are_not_confused_with_other_numbers(tmp_path):
    table = read_table(write_file(tmp_path, ",vote,segment\n0,1,3\n1,1,2\n2,0,0"), CLIP_COLUMNS)
    assert match_clips(table, ["00", "01", "02", "03"])[0].tolist() == ["03", "02", "00"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,b\nS_1_0,S_2_0", "columns a, b name different clips"), ("a,b\n1,x", "are 'a', 'b'")],
)
def test_unclear_clips_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        match_clips(read_table(write_file(tmp_path, text), CLIP_COLUMNS), IDS)


def test_parts_get_our_names_but_are_never_joined():
    assert [*normalize_part_names(["Training", "dvel", "eval"]).values()] == [
        "train",
        "validation",
        "test",
    ]
    assert [*normalize_part_names(["2", "Fold 03", "mine"]).values()] == [
        "fold_2",
        "fold_3",
        "mine",
    ]
    assert [*normalize_part_names(["dev", "val"]).values()] == ["dev", "val"]


@given(
    st.lists(
        st.text(' ab,;"|\n=é', min_size=1, max_size=8).map(str.strip).filter(bool), min_size=1
    ),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_separator(tmp_path_factory, names, separator):
    rows = [(n, *"abcdefgh", name) for n, name in enumerate(names)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("n", *"ABCDEFGH", "name"), *rows])
    path = write_file(tmp_path_factory.mktemp("table"), text.getvalue())
    assert read_table(path, COLUMNS).cells["name"].tolist() == names


def test_a_copy_number_is_ignored_unless_a_clip_has_it():
    table = read_table(pd.DataFrame({"clip_id": ["a(1).wav", "a(2)"]}), CLIP_COLUMNS)
    assert match_clips(table, ["a", "a(1)"])[0].tolist() == ["a(1)", "a"]


def test_the_keys_of_a_json_object_name_the_clips(tmp_path):
    text = '{"S_1_1": {"pred": {"block": 0.5}, "tags": ["a"]}, "S_2_0": {"pred": {"block": 1}}}'
    table = read_table(write_file(tmp_path, text, "t.json"), CLIP_COLUMNS)
    assert table.cells.to_dict("list") == {
        "clip_id": ["S_1_1", "S_2_0"],
        "pred.block": ["0.5", "1"],
        "tags": ['["a"]', ""],
    }


@pytest.mark.parametrize("shape", [(3, 4), (3, 2, 4)])
@pytest.mark.parametrize("name", ["t.parquet", "t.json", "t.csv"])
def test_a_column_of_lists_is_parsed_as_a_matrix(tmp_path, name, shape):
    expected = np.arange(np.prod(shape)).reshape(shape) / 2
    frame = pd.DataFrame({"file": IDS, "vector": expected.tolist(), "x": [1, 2, 3]})
    getattr(frame, f"to_{name[2:]}")(
        tmp_path / name, index=False, **{"orient": "records"} if "json" in name else {}
    )
    table = read_table(tmp_path / name, CLIP_COLUMNS)
    assert find_clip_columns(table, IDS) == ["file"]
    assert [table.is_array("vector"), table.is_array("x"), table.is_numeric("x")] == [
        True,
        False,
        True,
    ]
    np.testing.assert_equal(table.parse_matrix(["vector"]), expected)
    np.testing.assert_equal(table.parse_matrix(["x", "x"]), [[1, 1], [2, 2], [3, 3]])


@pytest.mark.parametrize("vectors", [[[1.0], [1.0, 2.0, 3.0]], [[1.0], None]])
def test_lists_of_unequal_length_are_rejected(tmp_path, vectors):
    pd.DataFrame({"n": [1, 2], "vector": vectors}).to_parquet(tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", pd.DataFrame({"vector": vectors})):
        with pytest.raises(InputError, match="vector needs a list of numbers of the same length"):
            read_table(source, COLUMNS).parse_matrix(["vector"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["test.csv", "train_block.csv", "train_fluent.txt"], ["test", "train", "train"]),
        (["dev/list.csv", "test/list.csv", "train/list.csv"], ["dev", "test", "train"]),
        (["Fold1.csv", "fold1_more.csv", "fold2.csv"], ["fold1", "fold1", "fold2"]),
        (["east.csv", "north.csv", "west.csv"], ["east", "north", "west"]),
    ],
)
def test_the_files_of_a_directory_are_joined_and_name_the_parts(tmp_path, names, expected):
    # The directory's own name is not a part, and each file names its clips in another way.
    directory = tmp_path / "test data"
    for name, text in zip(names, ["clip_id\nS_1_0", "S_1_1.wav", "x,Path\n1,S_2_0"], strict=True):
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        write_file(directory, text, name)
    write_file(directory, "a spreadsheet's lock file", "~$train.xlsx")
    table = read_table(directory, CLIP_COLUMNS)
    assert match_clips(table, IDS, complete=True)[0].tolist() == IDS
    assert table.parts.tolist() == expected
    assert table.files == tuple(directory / name for name in names)


def test_a_directory_reports_skipped_files_and_the_file_of_an_invalid_row(tmp_path):
    for name, text in {"README.txt": "Hi", "test.csv": "n\n1", "train.csv": "N\n2\nx"}.items():
        write_file(tmp_path, text, name)
    table = read_table(tmp_path, COLUMNS)
    assert "README.txt" in table.notes[0]
    with pytest.raises(InputError, match=r"row 3 of train\.csv: n 'x' is not a whole number"):
        table.parse_integers("n")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["fold1_test.csv", "fold1_train.csv", "fold2_train.csv"], "parts of several folds"),
        (["train.csv", "train.csv"], "given twice"),
    ],
)
def test_files_that_are_not_one_split_are_rejected(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_table([write_file(tmp_path, "n\n1", name) for name in names], COLUMNS)
