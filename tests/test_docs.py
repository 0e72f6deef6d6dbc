"""The manual's examples run in page order, with the demo corpus in place of SEP-28k."""

import inspect
import re
import shlex
from annotationlib import Format
from pathlib import Path

import pandas as pd
import pytest

import write_measurements
import write_reference
from run_examples import CODE_BLOCK, run_block
from sep28k.cli import make_parser
from sep28k.corpus import read_corpus
from sep28k.encoders import ENCODERS
from sep28k.release import Release

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {path: path.read_text(encoding="utf-8") for path in [*PAGES, ROOT / "CHANGELOG.md"]}


def find_examples(path, tags=("",)):
    blocks = CODE_BLOCK.findall(TEXTS[path])
    return [(kind, code) for kind, tag, code in blocks if kind in ("sh", "python") and tag in tags]


@pytest.fixture
def demo_as_official(demo_corpus, demo_release, fresh_home, tmp_path, monkeypatch):
    """The demo's configs have the official names, and no encoder needs weights."""
    labels = pd.read_csv(demo_corpus.labels)
    truth = pd.read_csv(demo_corpus.truth).drop(columns="clip_id")
    corpus = read_corpus(labels.join(truth), demo_corpus.episodes)
    resolve_name = Release.resolve_config_name

    def resolve_custom_name(release, name):
        custom_name = f"{name}_custom".replace("_x2", "_x")
        return resolve_name(release, custom_name if custom_name in release.configs else name)

    monkeypatch.setattr(Release, "resolve_config_name", resolve_custom_name)
    monkeypatch.setattr("sep28k.release.opening._open_cached_release", lambda: demo_release)
    for module in ("sources", "release.build"):
        monkeypatch.setattr(f"sep28k.{module}.official_corpus", lambda *_: corpus)
    for name in ("ecapa", "w2v2", "whisper"):
        monkeypatch.setitem(
            ENCODERS, name, type(name, (ENCODERS["spectral"],), {"model_help": "-"})
        )
    (tmp_path / "clips").symlink_to(demo_corpus.audio)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", list(filter(find_examples, PAGES[1:])), ids=lambda path: path.name)
def test_the_examples_run(demo_as_official, path):
    namespace = {}
    for language, code in find_examples(path):
        run_block(language, code.replace("sep28k_train", "sep28k_custom_train"), namespace)


def test_the_readme_runs_on_the_real_labels(real_sources, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").symlink_to(real_data / "clips" / "HVSA")
    namespace = {}
    for language, code in find_examples(PAGES[0]):
        run_block(language, code, namespace)
    assert namespace["labels"].num_rows == {"train": 15_213, "validation": 6_402, "test": 6_562}
    assert namespace["clips"]["test"][0]["audio"]["sampling_rate"] == 16_000


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_command_that_cannot_run_here_has_valid_options(path):
    for _, _, code in CODE_BLOCK.findall(TEXTS[path]):
        for line in re.findall(r"^(?:\$ )?sep28k (.*)", code.replace("\\\n", " "), re.MULTILINE):
            assert make_parser().parse_args(shlex.split(line, comments=True)).run


def test_every_make_command_names_a_target():
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    used = {name for text in TEXTS.values() for name in re.findall(r"(?:`|\$ )make (\w+)", text)}
    assert {"demo", "test"} <= used <= set(targets)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for path, text in TEXTS.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            headings = re.findall(r"^#+ (.*)", TEXTS.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert broken == []


def test_every_public_function_documents_each_of_its_arguments():
    undocumented = [
        f"{module}.{name}({parameter})"
        for module, name, value in write_reference.iterate_public_objects()
        if not inspect.isclass(value)
        for parameter in inspect.signature(value, annotation_format=Format.STRING).parameters
        if not re.search(rf"^ +\**{parameter}:", value.__doc__, re.MULTILINE)
    ]
    assert undocumented == []


@pytest.mark.parametrize(
    "generator", [write_measurements, write_reference], ids=lambda m: m.__name__
)
def test_a_generated_page_is_up_to_date(generator):
    assert TEXTS[generator.PAGE_PATH] == generator.render_page(), "run `make docs`"
