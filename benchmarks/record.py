"""Store a benchmark's figures in `metadata/measurements/`, the source of docs/measurements.md."""

import json
import os
import sys
from pathlib import Path

lazy from cpuinfo import get_cpu_info

from sep28k.io import DisplayTable, render_table, settings

MEASUREMENTS_DIRECTORY = Path(__file__).parents[1] / "metadata" / "measurements"


def record_measurement(name, title, command, method, *tables, timed=False):
    """Print a benchmark's tables, and store them if SEP28K_RECORD is set.

    A table is a `DisplayTable`, (headers, rows) or (headers, rows, key column count). `method` is
    Markdown that says what was measured and how. A `timed` record also names the CPU.
    """
    tables = [t if isinstance(t, DisplayTable) else DisplayTable("", *t) for t in tables]
    stored_tables = [
        {"headers": list(t.headers), "rows": list(map(list, t.rows)), "keys": t.key_column_count}
        for t in tables
    ]
    print(title, file=sys.stderr)
    for table in stored_tables:
        print(render_table(DisplayTable("", *table.values())), end="\n\n")
    if os.environ.get("SEP28K_RECORD"):
        record = {"title": title, "command": command, "method": method, "tables": stored_tables}
        text = json.dumps(record | {"machine": describe_machine() if timed else None}, default=str)
        (MEASUREMENTS_DIRECTORY / f"{name}.json").write_text(text + "\n")


def describe_machine():
    cpu = get_cpu_info()
    instructions = "AVX-512 with bf16" if "avx512_bf16" in cpu["flags"] else "AVX2 only"
    core_count = settings.get_cpu_count()
    return f"{core_count} cores of an {cpu['brand_raw']} (family {cpu['family']}, {instructions})"
