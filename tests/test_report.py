"""`sep28k report`: its contents, its parts, and the output rule."""

import base64
import html
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from corpora import write_corpus
from latex_check import assert_fits_article, needs_pdflatex
from sep28k.baselines import run_baseline
from sep28k.cli import main
from sep28k.corpus import read_corpus
from sep28k.errors import InputError
from sep28k.evaluation import score_predictions, write_result
from sep28k.release import build_release
from sep28k.report import write_report
from sep28k.speakers import Speakers


def read_table_rows(page, name):
    table = re.search(rf'<figure id="{name}">.*?</table>', page, re.DOTALL)[0]
    return [
        [html.unescape(re.sub("<.*?>", "", cell)) for cell in re.findall("<td.*?>(.*?)</td>", row)]
        for row in table.split("<tr>")[2:]
    ]


def read_chart_texts(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page)
    svgs = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [{element.text for element in svg.findall(".//{*}text")} for svg in svgs]


def read_summary(page):
    return html.unescape(re.search('<ul id="summary">.*?</ul>', page, re.DOTALL)[0])


def list_latex_tables(page):
    return [html.unescape(text) for text in re.findall(r"<pre>(% Needs.*?)</pre>", page, re.DOTALL)]


def build_small_release(directory, show="Pod", speakers=None):
    starts = np.arange(4) * 48_000
    rows = pd.DataFrame({"Show": show, "EpId": 0, "ClipId": range(4), "Start": starts})
    corpus = write_corpus(directory, rows.assign(Stop=starts + 48_000))
    if speakers:
        corpus.clips["published_speaker"] = pd.array(["a"] * 4, "string")
        corpus.clips["published_is_host"] = pd.array([True, True, True, False], "boolean")
        speakers = Speakers(corpus.clips[["clip_id"]].assign(**speakers))
    return build_release(directory / "release", corpus, speakers)


@pytest.fixture(scope="module")
def slp_result(demo_release, demo_corpus):
    return run_baseline("sep28k_e_custom", demo_corpus.audio, "slp", release=demo_release).result


@pytest.fixture(scope="module")
def demo_report(demo_release, slp_result, tmp_path_factory):
    """The directory of a report on two named results of one model and a comparison of three."""
    directory = tmp_path_factory.mktemp("report")
    leak = {"leaks": ["voices: 1"], "passed": False, "rests_on": [], "verdict": "Leak: voices: 1."}
    for fields in ({"name": "ours"}, {"name": "theirs", "audit": leak}):
        write_result(directory / "results" / f"{fields['name']}.json", slp_result | fields)
    clips = demo_release.splits("sep28k_e_custom")["test"][["clip_id"]]
    rng, labels = np.random.default_rng(0), demo_release.labels.types
    systems = {
        name: clips.assign(**{f"{label}_prob": rng.random(len(clips)) for label in labels})
        for name in ("alpha", "beta", "gamma")
    }
    comparison = score_predictions("sep28k_e_custom", systems, release=demo_release)
    write_result(directory / "results" / "comparison.json", comparison)
    paths = [f"--{name}={directory / name}" for name in ("results", "parts", "out")]
    assert main(["report", f"--release={demo_release.directory}", *paths]) == 0
    return directory


@pytest.fixture(scope="module")
def corrected_report(real_data, tmp_path_factory):
    """The report of SEP-28k with one confirmed clip."""
    directory = tmp_path_factory.mktemp("corrected")
    corrections = pd.DataFrame({"clip_id": ["HeStutters_0_1"], "speaker": ["new_voice"]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEP28K_SOURCES", str(real_data / "labels"))
        release = build_release(directory / "release", corrections=corrections)
    configs = ["sep28k_e", "sep28k_x2_custom", "lopo_hvsa", "fluencybank_split"]
    write_report(release, directory / "report.html", configs=configs)
    return (directory / "report.html").read_text("utf-8")


def test_the_page_is_self_contained_and_shows_the_results(demo_report, slp_result):
    page, parts = (demo_report / "out").read_text("utf-8"), demo_report / "parts"
    assert "<script" not in page and str(demo_report) not in page
    links = re.findall(r'(?:src|href)="(.*?)"', page)
    assert all(link.startswith(("#", "data:")) for link in links)
    assert "speech is generated" in page

    low, high = slp_result["macro_f1_interval"]
    macro_f1 = f"{slp_result['macro_f1']:.3f} [{low:.3f}, {high:.3f}]"
    chance = f"{slp_result['macro_f1_chance']:.3f}"
    assert {macro_f1, chance} <= set(read_table_rows(page, "result-1-labels")[-1])
    assert [row[0] for row in read_table_rows(page, "result-1-shows")] == list(slp_result["shows"])
    assert any({"training", "held out", "chance"} <= texts for texts in read_chart_texts(page))
    assert macro_f1 in (parts / "result-1-labels.md").read_text()
    assert f"[{low:.3f}, {high:.3f}]" in (parts / "result-1-labels.tex").read_text()
    assert (parts / "overfitting.png").read_bytes().startswith(b"\x89PNG")


def test_names_comparisons_agreement_and_verdicts_are_shown(demo_report, slp_result):
    page = (demo_report / "out").read_text("utf-8")
    assert [row[1].split()[0] for row in read_table_rows(page, "protocols")] == ["ours", "theirs"]
    names = {"sep28k_e_custom: ours", "sep28k_e_custom: theirs"}
    assert any(names <= texts for texts in read_chart_texts(page))
    comparison = (demo_report / "parts" / "comparison-1-comparison.md").read_text()
    assert all(name in comparison.partition("|")[2] for name in ("alpha", "beta", "gamma"))
    kappa = slp_result["labels"]["block"]["kappa"]
    agreement = read_table_rows(page, "result-1-agreement")[0]
    assert any(cell in (f"{kappa:.2f}", f"{kappa:.3f}") for cell in agreement)
    assert len(read_table_rows(page, "result-1-vote-fit")) == 5
    assert read_table_rows(page, "verdicts") == [
        ["sep28k_e_custom", "passed", slp_result["audit"]["verdict"]],
        ["sep28k_e_custom", "leak", "Leak: voices: 1."],
    ]
    assert "a leak in the splits of these results: sep28k_e_custom." in read_summary(page)


@needs_pdflatex
def test_every_latex_table_fits_an_article(demo_report, tmp_path):
    tables = [path.read_text("utf-8") for path in sorted(demo_report.glob("parts/*.tex"))]
    assert len(tables) == len(list_latex_tables((demo_report / "out").read_text("utf-8"))) > 15
    assert_fits_article(tables, tmp_path)


@needs_pdflatex
def test_every_latex_table_of_the_shipped_results_fits_an_article(real_sources, tmp_path):
    write_report(None, tmp_path / "report.html", configs=["sep28k_e"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(read_table_rows(page, "protocols")) >= 14
    assert "no listener has checked" in page
    assert_fits_article(list_latex_tables(page), tmp_path)


def test_the_report_of_sep28k_has_the_papers_figures(corrected_report):
    published = read_table_rows(corrected_report, "dominance")[0]
    assert set(published) == {"published", "497", "54.0%", "92", "42"}
    leakage = {row[0]: row for row in read_table_rows(corrected_report, "leakage")}
    assert leakage["sep28k_e"][1::6] == ["shared voices", "1,512"]
    assert leakage["sep28k_x2_custom"][4:8] == ["0"] * 4
    assert leakage["fluencybank_split"][4:6] == ["-", "-"]


def test_a_corrected_release_stays_model_labelled_and_credits_the_silhouettes(corrected_report):
    assert "model-labelled, apart from this release's corrections" in corrected_report
    assert re.search(r"published clusters: the mean over \d+ episodes is 0\.46", corrected_report)


def test_the_summary_claims_no_check_that_could_not_be_made(corrected_report):
    summary = read_summary(corrected_report)
    assert "there is no leak in sep28k_x2_custom." in summary
    assert "for lack of speaker labels, in fluencybank_split." in summary


def test_the_summary_distinguishes_a_shared_group_from_a_shared_voice(tmp_path):
    clips = pd.DataFrame({"clip_id": list("abcd"), "block": [0, 1] * 2, "speaker": list("xxyy")})
    corpus = read_corpus(clips.assign(split=["train"] * 2 + ["test"] * 2), raters=1)
    speakers = Speakers(clips[["clip_id", "speaker"]].assign(speaker_group="x or y"))
    release = build_release(tmp_path / "release", corpus, speakers)
    write_report(release, tmp_path / "report.html", configs=["split_custom"])
    summary = read_summary((tmp_path / "report.html").read_text("utf-8"))
    assert "share no voice, but voices that may be one person, in split_custom" in summary


def test_a_release_without_speakers_or_results_gets_the_same_page_twice(tmp_path):
    release, out = build_small_release(tmp_path), tmp_path / "report.html"
    write_report(release, out)
    first = out.read_text()
    assert "no speaker labels" in first and "no results" in first
    write_report(release, out, overwrite=True)
    assert out.read_text() == first


def test_changed_flags_are_counted_and_names_stay_text(slp_result, tmp_path):
    labels = {"speaker": ["a", "b", "b", "b"], "is_host": [True, False, False, False]}
    release = build_small_release(tmp_path, "$_$ & co", labels)
    write_result(tmp_path / "r.json", slp_result | {"name": "<b>mine</b>"})
    write_report(release, tmp_path / "report.html", [tmp_path / "r.json"])
    page = (tmp_path / "report.html").read_text()
    assert "for 2 of the 4 clips" in page
    assert read_table_rows(page, "shows") == [["$_$ & co", "1", "4", "2"]]
    assert read_table_rows(page, "hosts") == [["$_$ & co", "75.0%", "25.0%"]]
    assert any({"$_$ & co", "33%", "67%"} <= texts for texts in read_chart_texts(page))
    assert "<b>" not in page
    assert read_table_rows(page, "protocols")[0][1].startswith("<b>mine</b>")


@pytest.mark.parametrize("content", ["[]", json.dumps({"format": "sep28k-result", "version": 1})])
def test_an_invalid_result_file_is_named(content, demo_release, tmp_path):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(InputError, match=r"bad\.json"):
        write_report(demo_release, tmp_path / "report.html", [tmp_path / "bad.json"])
    assert not (tmp_path / "report.html").exists()


def test_the_page_needs_overwrite_and_never_replaces_a_result(demo_release, slp_result, tmp_path):
    write_result(path := tmp_path / "result.json", slp_result)
    with pytest.raises(InputError, match="--overwrite"):
        write_report(demo_release, path)
    with pytest.raises(InputError, match="is an input"):
        write_report(demo_release, path, tmp_path, overwrite=True)


def test_parts_replace_an_existing_file_only_with_overwrite(tmp_path):
    release = build_small_release(tmp_path, speakers={"speaker": ["a", "b", "b", "b"]})
    (notes := tmp_path / "dominance.md").write_text("My notes")
    with pytest.raises(InputError, match=r"dominance\.md: already exists"):
        write_report(release, tmp_path / "r.html", parts=tmp_path)
    assert notes.read_text() == "My notes" and not (tmp_path / "r.html").exists()
    write_report(release, tmp_path / "r.html", parts=tmp_path, overwrite=True)
    assert "published" in notes.read_text()


def test_an_own_corpus_is_reported_with_its_labels_and_results_of_any_task(tmp_path):
    clips = pd.DataFrame({"clip_id": [f"c{n}" for n in range(8)], "cough": [0, 1] * 4})
    clips = clips.assign(speaker=list("aabbccdd"), split=["train"] * 4 + ["test"] * 4)
    corpus = read_corpus(clips, raters=1, label_columns=["cough"])
    release = build_release(tmp_path / "release", corpus)
    predictions = clips[["clip_id"]].assign(cough_pred=[0, 1, 1, 1] * 2)
    for task in ("types", "binary"):
        options = {"release": release, "task": task, "by": "speaker"}
        result = score_predictions("split_custom", predictions, **options)
        write_result(tmp_path / "results" / f"{task}.json", result)
    write_report(release.directory, tmp_path / "report.html", tmp_path / "results")
    page = (tmp_path / "report.html").read_text()
    assert "has 1 vote on cough" in page and "Block" not in page
    assert any(cell.startswith("0.800") for cell in read_table_rows(page, "result-1-labels")[0])
    confusion = read_table_rows(page, "result-2-confusion")
    assert confusion == [["fluent", "1", "1"], ["dysfluent", "0", "2"]]
    assert [row[0] for row in read_table_rows(page, "result-1-by-speaker")] == ["c", "d"]
