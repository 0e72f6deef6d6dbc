"""`render_table` in its four formats."""

import re
import string
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, strategies as st
from markdown_it import MarkdownIt

from latex_check import assert_fits_article, needs_pdflatex
from sep28k.io import DisplayTable, render_table

TABLE = DisplayTable(
    "Scores",
    ["system", "clips", "F1"],
    [["svm", 4539, "0.50 [0.48, 0.52]"], ["nn", None]],
    note="Chance is 0.2.",
    name="my scores",
)
MARKUP = st.lists(st.text(string.punctuation + "a1é", min_size=1, max_size=8), min_size=1).map(
    " ".join
)


def list_texts(html, *tags):
    root = ElementTree.fromstring(f"<div>{html}</div>")
    return ["".join(element.itertext()) for element in root.iter() if element.tag in tags]


def test_text_aligns_keys_left_and_values_right():
    assert render_table(TABLE).splitlines() == [
        "Scores",
        "system      clips                 F1",
        "--------  -------  -----------------",
        "svm         4,539  0.50 [0.48, 0.52]",
        "nn              -",
        "Chance is 0.2.",
    ]


@pytest.mark.parametrize("table_format", ["text", "markdown", "latex", "html"])
def test_control_characters_are_removed_and_a_table_may_be_empty(table_format):
    assert "a b [31m" in render_table(DisplayTable("", ["x"], [["a\nb\x1b[31m"]]), table_format)
    assert "header" in render_table(DisplayTable("", ["header"], []), table_format)


@given(MARKUP)
def test_html_and_markdown_show_any_text_literally(text):
    table = DisplayTable("", [text, text], [[text, text]], note=text)
    assert list_texts(render_table(table, "html"), "th", "td", "p") == [text] * 5
    html = MarkdownIt().enable(["table", "strikethrough"]).render(render_table(table, "markdown"))
    assert list_texts(html, "th", "td", "p") == [text] * 5


def make_score_table(row_count, column_count, name="system"):
    headers = ["Protocol", "System", *(f"Sound repetition {n}" for n in range(column_count))]
    rows = [
        [f"sep28k_e_{row}", name, *(f"0.{row}x{n} [0.481, 0.523]" for n in range(column_count))]
        for row in range(row_count)
    ]
    return DisplayTable("F1 with intervals " * 6, headers, rows, 2, "A note. " * 40, "scores")


def test_latex_keeps_every_cell_of_a_table_that_it_divides():
    latex = render_table(make_score_table(60, 14), "latex")
    cells = re.findall(r"0\.(\d+)x(\d+)", latex)
    assert sorted(cells) == sorted((str(row), str(n)) for row in range(60) for n in range(14))
    assert latex.count(r"\label{tab:scores}") == 1 < latex.count("(continued)")


@needs_pdflatex
def test_latex_of_any_shape_and_with_any_punctuation_fits_an_article(tmp_path):
    rng = np.random.default_rng(0)
    tables = [make_score_table(*rng.integers(1, [70, 16])) for _ in range(6)]
    tables += [TABLE, make_score_table(3, 6, "a long name " * 9), make_score_table(3, 6, "w" * 90)]
    symbols = [*string.punctuation, "Zoë", "± ≥ κ", r"\input{missing}", "[1]", "--name"]
    text = " ".join(symbols)
    tables.append(DisplayTable(text, [text, text], [[s, s] for s in symbols], note=text, name=text))
    assert_fits_article([render_table(table, "latex") for table in tables], tmp_path)
