"""Write docs/measurements.md from the records that the scripts in benchmarks/ have stored."""

import json
from pathlib import Path

from sep28k.io import DisplayTable, render_table

RECORDS_DIRECTORY = Path(__file__).parents[1] / "metadata" / "measurements"
PAGE_PATH = Path(__file__).parents[1] / "docs" / "measurements.md"
INTRODUCTION = """# Measurements

Each section names the script that measured its figures. Run that command with `SEP28K_RECORD=1`
to renew them, and `make docs` to generate this page again. Intervals are 95% intervals over
speakers.

The figures come from two sets of audio, whose directory the commands call `CLIPS` or
`REFERENCE`. A section uses the reference audio unless it names the sample.

- **The reference audio** is 22,304 lossless clips, 79% of SEP-28k. It includes the whole online
  subset.
- **The sample** is 3,942 clips, 14% of SEP-28k, encoded as Opus. It over-represents stuttering,
  so its scores compare methods with each other, and not with a paper's.

Times depend on the CPU, so each timed section names it, and compares with an alternative in the
same run.
"""
#: The order of the page. Records that are not listed follow in alphabetical order.
SECTION_ORDER = (
    *("results", "published", "events", "baselines", "speaker_leak", "finetune"),
    *("host-flag", "leak", "speakers", "corrections", "p-values", "alignment"),
    *("predict", "encoders", "encoders-bf16", "encoders-gpu", "whisper-runtimes"),
)


def format_table(stored: dict) -> str:
    """Render a stored table as compact Markdown, keeping the code spans in our own cells."""
    table = DisplayTable("", stored["headers"], stored["rows"], stored["keys"])
    text = render_table(table, "markdown").replace("\\`", "`")
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


def render_page() -> str:
    """Return the Markdown of the page."""
    paths = {path.stem: path for path in sorted(RECORDS_DIRECTORY.glob("*.json"))}
    blocks = [INTRODUCTION.strip()]
    for name in dict.fromkeys(name for name in (*SECTION_ORDER, *paths) if name in paths):
        record = json.loads(paths[name].read_bytes())
        machine = f" The times are from {record['machine']}." if record["machine"] else ""
        blocks += [f"## {record['title']}", record["method"] + machine]
        blocks += [*map(format_table, record["tables"]), f"Command: `{record['command']}`"]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
