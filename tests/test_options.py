"""The options that commands share, their help, and shell completion."""

import os
import subprocess
import sys

import pytest

from sep28k.cli import main, make_parser


def test_help_shows_each_default_once_and_omits_empty_ones(capsys):
    with pytest.raises(SystemExit):
        main(["score", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert text.count("(default: types)") == 1
    assert not any(f"default: {value}" in text for value in (None, False, True, []))


def test_audio_may_be_repeated_before_a_positional_argument(monkeypatch):
    monkeypatch.setenv("SEP28K_AUDIO", "unused")
    line = "baseline --audio a --no-align --audio b sep28k_e"
    audio = make_parser().parse_args(line.split()).audio
    assert ([path.name for path in audio.directories], audio.align) == (["a", "b"], False)


def test_no_align_applies_to_the_directory_in_the_environment(monkeypatch):
    monkeypatch.setenv("SEP28K_AUDIO", "clips")
    audio = make_parser().parse_args(["status", "--no-align"]).audio
    assert ([path.name for path in audio.directories], audio.align) == (["clips"], False)


@pytest.mark.parametrize("option", ["--speaker-column", "--class-names", "--label-columns"])
def test_a_corpus_option_needs_labels(option, tmp_path, capsys):
    assert main(["build", "--out", str(tmp_path / "out"), option, "a=b"]) == 2
    assert f"{option} describes a corpus of your own" in capsys.readouterr().err


def test_the_shell_gets_completions(tmp_path):
    line = "sep28k export --onl"
    environment = {
        "_ARGCOMPLETE": "1",
        "_ARGCOMPLETE_STDOUT_FILENAME": str(tmp_path / "completions"),
        "COMP_LINE": line,
        "COMP_POINT": str(len(line)),
    }
    subprocess.run([sys.executable, "-m", "sep28k"], env=os.environ | environment, check=True)
    assert (tmp_path / "completions").read_text().split() == ["--online-only"]
