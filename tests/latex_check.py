"""Compile LaTeX fragments on the page of an `article`."""

import re
import shutil
import subprocess

import pytest

needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")

# Logs the natural width of every table that is scaled, since scaling could hide any overflow.
_PREAMBLE = r"""\documentclass{article}
\usepackage{booktabs,graphicx}
\let\originalresizebox\resizebox
\renewcommand\resizebox{\typeout{SCALED FROM \the\wd0}\originalresizebox}
\begin{document}
"""
_LINE_WIDTH_POINTS = 345


def assert_fits_article(fragments, directory):
    """Assert that the fragments compile, overflow no page, and keep a font of at least 6 pt."""
    body = "\n\\clearpage\n".join(fragments)
    (directory / "paper.tex").write_text(f"{_PREAMBLE}{body}\n\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    log = process.stdout.decode(errors="replace")
    assert process.returncode == 0, re.findall(r"(?m)^!.*", log)
    assert not re.findall(r"Overfull.*|Float too large.*", log)
    widths = [float(width) for width in re.findall(r"SCALED FROM ([\d.]+)pt", log)]
    assert 8 * _LINE_WIDTH_POINTS / max(widths, default=1) >= 6
