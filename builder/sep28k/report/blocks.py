"""The building blocks of a report, and the style of its charts."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import matplotlib.style
from matplotlib.figure import Figure

from sep28k.io import DisplayTable

#: From Okabe and Ito's palette, which colour-blind readers can distinguish.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
BLUE, ORANGE = COLOURS[:2]
GREY, LIGHT_GREY = "#666666", "#D0D4D9"
CHART_WIDTH = 10
#: A chart shows at most this many shows or groups.
MAX_CHART_ROWS = 30

_CHART_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "sep28k",
    "text.parse_math": False,  # A dollar sign in a user's name is literal.
}


@contextmanager
def apply_chart_style() -> Iterator[None]:
    """Replace the user's Matplotlib settings while charts are drawn and saved."""
    with matplotlib.style.context(["default", _CHART_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        yield


@dataclass(frozen=True)
class Chart:
    """A figure with its caption. `name` is the stem of its files."""

    name: str
    caption: str
    figure: Figure

    def render_image(self, image_format: Literal["svg", "png"]) -> bytes:
        """Return the image's bytes, which are the same in every run."""
        buffer = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if image_format == "svg" else None
        self.figure.savefig(buffer, format=image_format, dpi=150, metadata=metadata)
        return buffer.getvalue()


@dataclass(frozen=True)
class Finding:
    """A section's main result, which appears in the report's summary."""

    text: str


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks. A section inside another is collapsible."""

    title: str
    blocks: Sequence[Block]
    is_expanded: bool = False

    def walk_blocks(self) -> Iterator[Block]:
        """Yield the blocks of this section and of those inside it."""
        for block in self.blocks:
            yield from block.walk_blocks() if isinstance(block, Section) else [block]


#: A string is a paragraph.
type Block = str | Finding | DisplayTable | Chart | Section


def format_label(label: str) -> str:
    """Format a label's name as a title."""
    return label.replace("_", " ").capitalize()
