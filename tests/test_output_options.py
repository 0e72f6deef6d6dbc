"""Every output option of every command follows the output rule, and checks it before the work."""

import argparse
import json
import os
import shutil
import stat

import pytest

from sep28k.cli import main, make_parser

#: Options whose path is only read. A new option with a path must be listed here or in OUTPUTS.
INPUT_OPTIONS = {
    *("--audio", "--test-audio", "--from", "--release", "--test-release", "--home", "--sources"),
    *("--labels", "--episodes", "--speakers", "--corrections", "--features", "--tune-on"),
    *("--results", "--keep-ids", "--clips", ("review", "--predictions")),
}
RELEASE = "--release {release}"
EXPERIMENT = f"sep28k_x_custom --audio {{audio}} --model linear --encoder spectral {RELEASE}"
BASELINE = f"baseline {EXPERIMENT}"
SCORE = f"score sep28k_x_custom {{predictions}} {RELEASE}"
SPEAKERS = "speakers --audio {audio} --labels {labels} --encoder spectral"
#: For each option, a valid command line and a file that the option then writes.
OUTPUTS = {
    ("build", "--out"): ("build --labels {labels}", "out/README.md"),
    ("demo", "--out"): ("demo", "out/report.html"),
    ("status", "--json"): (f"status --audio {{audio}} {RELEASE}", "out.json"),
    ("speakers", "--out"): (SPEAKERS, "out.parquet"),
    ("review", "--out"): (f"review --audio {{audio}} {RELEASE}", "out.html"),
    ("audit", "--json"): (f"audit sep28k_x_custom {RELEASE}", "out.json"),
    ("baseline", "--json"): (BASELINE, "out.json"),
    ("baseline", "--predictions"): (BASELINE, "out.csv"),
    ("baseline", "--save"): (BASELINE, "out.safetensors"),
    ("benchmark", "--out"): (f"benchmark {EXPERIMENT}", "out/table.md"),
    ("predict", "--out"): ("predict {detector} {clip}", "out.csv"),
    ("predict", "--rates"): ("predict {best} {clip} --w2v2 {w2v2}", "out.csv"),
    ("predict", "--plot"): ("predict {best} {clip} --w2v2 {w2v2}", "out.svg"),
    ("score", "--json"): (SCORE, "out.json"),
    ("score", "--table"): (SCORE, "out.md"),
    ("score", "--errors"): (SCORE, "out.csv"),
    ("report", "--out"): (f"report {RELEASE}", "out.html"),
    ("report", "--parts"): (f"report {RELEASE}", "out/leakage.md"),
    ("export", "--out"): (f"export {RELEASE}", "out/sep28k_x_custom_test.csv"),
}
#: These replace their earlier output by a manifest, which their own tests cover.
MANIFEST_COMMANDS = ("build", "demo", "benchmark")


@pytest.fixture(scope="module")
def inputs(demo_corpus, demo_release, tmp_path_factory, pytestconfig):
    """Copies of the inputs, so that a command that overwrites one fails only these tests."""
    directory = tmp_path_factory.mktemp("inputs")
    stored = pytestconfig.rootpath / "tests/stored/format-1"
    paths = {
        "release": shutil.copytree(demo_release.directory, directory / "release"),
        "audio": demo_corpus.audio,
        "labels": demo_corpus.labels.copy_into(directory),
        "clip": next(demo_corpus.audio.rglob("*.wav")).copy_into(directory),
        "detector": directory / "linear.safetensors",
        "predictions": directory / "linear.csv",
        "best": (stored / "detector.safetensors").copy_into(directory),
        "w2v2": stored / "w2v2",
    }
    line = f"{BASELINE} --save {{detector}} --predictions {{predictions}}"
    assert run_command(line, paths) == 0
    return paths


@pytest.fixture(params=OUTPUTS, ids=" ".join)
def output(request, tmp_path, monkeypatch):
    """A command line with the output option, and the path of a file that it writes."""
    template, name = OUTPUTS[request.param]
    if "{best}" in template:
        pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    return f"{template} {request.param[1]} {name.split('/')[0]}", tmp_path / name


def run_command(line, inputs):
    return main([word.format(**inputs) for word in line.split()])


def list_commands():
    (action,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return action.choices


def test_every_option_that_takes_a_path_is_classified():
    with_paths = {
        (name, action.option_strings[0])
        for name, command in list_commands().items()
        for action in command._actions
        if action.option_strings and action.metavar in ("FILE", "DIR", "PATH")
    }
    assert {pair for pair in with_paths if not {pair, pair[1]} & INPUT_OPTIONS} == set(OUTPUTS)


def test_every_command_with_an_output_has_overwrite():
    commands = list_commands()
    assert {
        name for name, _ in OUTPUTS if "--overwrite" not in commands[name].format_help()
    } == set()


def test_an_existing_file_is_kept_unless_overwrite_is_given(output, inputs, monkeypatch, capsys):
    line, path = output
    with monkeypatch.context() as patch:
        patch.setattr("sep28k.audio.scan._walk_files", lambda *_: pytest.fail("checked too late"))
        path.write_text("mine")
        assert (run_command(line, inputs), path.read_text()) == (2, "mine")
        assert "--overwrite" in capsys.readouterr().err
    if not line.startswith(MANIFEST_COMMANDS):
        assert run_command(f"{line} --overwrite", inputs) == 0
        assert path.read_bytes() != b"mine"
        assert run_command(line, inputs) == 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(output, inputs):
    line, path = output
    os.mkfifo(path)
    assert run_command(line, inputs) == 2
    assert stat.S_ISFIFO(path.stat().st_mode)


@pytest.mark.parametrize("option", [o for o in OUTPUTS if "/" not in OUTPUTS[o][1]], ids=" ".join)
def test_an_input_is_not_replaced_even_with_overwrite(
    option, inputs, tmp_path, monkeypatch, capsys
):
    template, name = OUTPUTS[option]
    monkeypatch.chdir(tmp_path)
    paths = inputs | {"release": inputs["release"] / "manifest.json"}
    for key, path in paths.items():
        if f"{{{key}}}" in template and path.is_file():
            # The link gives the input the suffix that the output needs.
            (link := tmp_path / f"{key}-{name}").symlink_to(path)
            content = path.read_bytes()
            status = run_command(f"{template} {option[1]} {link.name} --overwrite", inputs)
            replaced = path.read_bytes() != content
            path.write_bytes(content)
            assert (key, status, replaced) == (key, 2, False)
            assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("option", [o for o in OUTPUTS if o[1] == "--json"], ids=" ".join)
def test_a_dash_prints_json_and_nothing_else(option, inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    assert run_command(f"{OUTPUTS[option][0]} --json -", inputs) == 0
    assert json.loads(capsys.readouterr().out)["format"].startswith("sep28k-")
    assert list(tmp_path.iterdir()) == []
