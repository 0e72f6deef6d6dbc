"""The rule for outputs: absent or `overwrite`, and never an input."""

import os

import pytest

from sep28k.errors import InputError, Sep28kError
from sep28k.io import (
    atomic,
    open_database,
    settings,
    validate_output_directory,
    validate_output_path,
)


def test_an_existing_file_is_replaced_only_with_overwrite(tmp_path, fresh_home):
    path = tmp_path / "new" / "t.csv"
    validate_output_path(path).write("first")
    with pytest.raises(InputError, match=r"t\.csv: already exists.*--overwrite"):
        validate_output_path(path)
    validate_output_path(path, overwrite=True).write("second")
    assert [file.read_text() for file in path.parent.iterdir()] == ["second"]
    assert not fresh_home.exists()


def test_a_file_that_appears_during_the_computation_is_kept(tmp_path):
    output = validate_output_path(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        output.write("ours")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "t.csv").write_text("earlier")
    output = validate_output_path(tmp_path / "t.csv", overwrite=True)
    with pytest.raises(KeyboardInterrupt), output.stage_file() as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_not_replaced_under_another_name(tmp_path, link):
    (tmp_path / "a.json").write_text("{}")
    link(tmp_path / "a.json", tmp_path / "b.json")
    with pytest.raises(InputError, match="is an input"):
        validate_output_path(
            tmp_path / "b.json", overwrite=True, inputs=[None, str(tmp_path / "a.json")]
        )


def test_an_input_directory_protects_its_files_but_accepts_new_ones(tmp_path):
    (tmp_path / "train.csv").write_text("mine")
    with pytest.raises(InputError, match="is an input"):
        validate_output_path(tmp_path / "train.csv", overwrite=True, inputs=[tmp_path])
    validate_output_path(tmp_path / "audit.json", inputs=[tmp_path]).write("{}")
    assert (tmp_path / "audit.json").read_text() == "{}"


def test_two_outputs_cannot_share_a_path(tmp_path):
    first = validate_output_path(tmp_path / "out")
    for validate in (validate_output_path, validate_output_directory):
        with pytest.raises(InputError, match="another output"):
            validate(tmp_path / "x" / ".." / "out", overwrite=True, inputs=[first])


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "is a directory"), ("new/", "is a directory"), ("file/x.csv", "is a file, not a")],
)
def test_a_path_that_cannot_be_a_file_is_rejected_even_with_overwrite(tmp_path, name, message):
    (tmp_path / "file").write_text("")
    with pytest.raises(InputError, match=message):
        validate_output_path(f"{tmp_path}/{name}", overwrite=True)


def test_a_dash_is_standard_output_for_one_output_that_allows_it(capsys):
    output = validate_output_path("-", allow_stdout=True)
    output.write_json([1])
    assert capsys.readouterr().out.split() == ["[", "1", "]"]
    for options in ({}, {"allow_stdout": True, "inputs": [output]}):
        with pytest.raises(InputError, match="standard output"):
            validate_output_path("-", **options)


def test_a_directory_writes_all_of_its_files_or_none(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    directory = validate_output_directory(tmp_path)
    directory.write_files({"sub/y.csv": "1"})
    with pytest.raises(InputError, match=r"y\.csv: already exists"):
        directory.write_files({"x.csv": "2", "sub/y.csv": "3"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.txt", "sub"]
    validate_output_directory(tmp_path, overwrite=True).write_files({"sub/y.csv": "4"})
    assert [(tmp_path / name).read_text() for name in ("sub/y.csv", "mine.txt")] == ["4", "mine"]


def test_an_unwritable_cache_names_the_setting_that_moves_it(fresh_home, monkeypatch):
    (fresh_home / "a.sqlite").mkdir(parents=True)
    (fresh_home / "blocked").write_text("")
    message = "cache .* cannot be .* SEP28K_HOME"
    with pytest.raises(Sep28kError, match=message), open_database(fresh_home / "a.sqlite", ""):
        pass
    with pytest.raises(Sep28kError, match=message):
        atomic.write_text(fresh_home / "blocked" / "x", "")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.
    with pytest.raises(Sep28kError, match=message):
        settings.get_cache_directory("locks")
