"""The installed package: its imports, its help, the demo and the wheel."""

import pkgutil
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import sep28k
from sep28k.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PACKAGES = [info.name for info in pkgutil.walk_packages(sep28k.__path__, "sep28k.") if info.ispkg]


def run_python(*arguments, cwd=None):
    process = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process


def test_help_lists_every_command_and_imports_no_large_library():
    process = run_python("-X", "importtime", "-m", "sep28k", "--help")
    assert set(COMMANDS) <= set(re.findall(r"^    (\w+)", process.stdout, re.MULTILINE))
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not imported & {"numpy", "pandas", "torch", "datasets", "sklearn", "pyarrow"}


def test_importing_the_package_imports_no_large_library():
    output = run_python("-c", "import sys, sep28k; print(*dir(sep28k), '|', *sys.modules)").stdout
    names, modules = (set(part.split()) for part in output.split("|"))
    assert {"load", "audit", "baselines", "release", "splits"} <= names
    assert not modules & {"numpy", "pandas", "datasets"}


@pytest.mark.parametrize("package_name", PACKAGES)
def test_every_lazy_export_resolves_and_is_not_shadowed_by_a_submodule(package_name):
    pytest.importorskip("torch")
    package = import_module(package_name)
    source = Path(package.__file__).read_text()
    imports = re.findall(r"^lazy from \S+ import (\([^)]*\)|.*)", source, re.MULTILINE)
    exports = set(re.findall(r"\w+", " ".join(imports))) - {"as"}
    assert not exports & {info.name for info in pkgutil.iter_modules(package.__path__)}
    assert all(getattr(package, name) is not None for name in dir(package) if name[0] != "_")


def test_the_demo_decodes_mp3_and_runs_without_torch_sources_or_weights(tmp_path):
    # This module precedes the real one on the path, so torch appears to be absent.
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('torch', name='torch')")
    output = run_python("-m", "sep28k", "demo", cwd=tmp_path).stdout
    for text in ("SYNTHETIC", "spectral", "No leak found", "macro"):
        assert text in output
    assert {path.suffix for path in tmp_path.glob("demo/corpus/audio/*/*")} == {".mp3"}
    assert (tmp_path / "demo/report.html").stat().st_size > 10_000


def test_the_demo_refuses_a_directory_with_other_files(tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("mine")
    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert "not an earlier demo" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_wheel_has_the_metadata_and_works_outside_the_checkout(tmp_path):
    pytest.importorskip("hatchling")
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        top_level = {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name}
    assert top_level == {"sep28k", "sep28k_speakers.py"}
    script = "import sep28k_speakers; from sep28k.io import settings; print(settings.METADATA)"
    metadata = Path(run_python("-c", script, cwd=tmp_path / "site").stdout.strip()).resolve()
    assert metadata.is_relative_to(tmp_path)
    assert (metadata / "voices.parquet").is_file()


def test_the_lock_file_pins_every_dependency_and_has_no_addresses():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = (ROOT / "requirements.lock").read_text().splitlines()[1:]
    pins = dict(re.fullmatch(r"([a-z0-9.-]+)==([\w.]+)", line).groups() for line in lines)
    for requirement in map(Requirement, project["dependencies"] + extras["models"] + extras["dev"]):
        assert pins[requirement.name.replace("_", "-")] in requirement.specifier
