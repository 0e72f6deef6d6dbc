"""A table that exceeds a limit is rejected before its memory is allocated."""

import gzip
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sep28k.errors import InputError
from sep28k.io import read_table, table_limits

#: Prints the CPU seconds and the error for each file, then the peak memory in bytes.
MEASURE_SCRIPT = """
import sys, time
from sep28k.errors import InputError
from sep28k.io import read_table
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        read_table(path, {"clip_id": ()})
    except InputError as error:
        print(time.process_time() - start, error)
print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


def assert_rejected_cheaply(paths):
    if sys.platform != "linux":
        pytest.skip("reads the peak memory from /proc")
    command = [sys.executable, "-c", MEASURE_SCRIPT, *paths]
    *lines, peak_bytes = subprocess.check_output(command, text=True).splitlines()
    assert len(lines) == len(paths)
    for path, line in zip(paths, lines, strict=True):
        seconds, message = line.split(" ", 1)
        assert message.startswith(f"{path}: larger than the limit of")
        assert float(seconds) < 5
    assert int(peak_bytes) < 10**9


def write_gzip(path, header, block, block_count):
    path.write_bytes(gzip.compress(header) + gzip.compress(block) * block_count)
    return path


def write_workbook_xml(path, cells, shared_text=""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet>{cells}</worksheet>")
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{shared_text}</t></si></sst>")
    return path


def write_repeated_text(path, as_list):
    column = pa.DictionaryArray.from_arrays(np.zeros(1_000_000, np.int32), ["x" * 50_000])
    column = pa.ListArray.from_arrays([0, len(column)], column) if as_list else column
    pq.write_table(pa.table({"note": column}), path, store_schema=False)
    return path


def test_small_files_that_expand_are_rejected_within_5_s_and_1_gb(tmp_path):
    shared_cells = "".join(f'<c r="A{row}" t="s"><v>0</v></c>' for row in range(1, 100_000))
    paths = [
        write_gzip(tmp_path / "bytes.csv.gz", b"clip_id\n", b"x" * 10**6, 4_000),
        write_gzip(tmp_path / "rows.csv.gz", b"clip_id\n", b"1\n" * 10**6, 20),
        write_gzip(
            tmp_path / "cells.csv.gz", b"clip_id" + b",a" * 4_000 + b"\n", b"1\n" * 10**6, 1
        ),
        write_gzip(tmp_path / "fields.csv.gz", b"clip_id,a\n1,2\n1,2\n", b"," * 10**6, 90),
        write_gzip(tmp_path / "rows.jsonl.gz", b"", b'{"a":1}\n' * 10**6, 3),
        write_gzip(tmp_path / "objects.json.gz", b"[", b"{}," * 10**6, 20),
        write_workbook_xml(tmp_path / "stray.xlsx", '<c r="XFD900000"><v>1</v></c>'),
        write_workbook_xml(tmp_path / "shared.xlsx", shared_cells, "x" * 30_000),
        write_repeated_text(tmp_path / "dictionary.parquet", as_list=False),
        write_repeated_text(tmp_path / "lists.parquet", as_list=True),
    ]
    assert_rejected_cheaply(paths)


def test_the_limit_cases_are_rejected_within_5_s_and_1_gb(cases):
    names = ("rows.csv.gz", "stray-cell.xlsx", "wide.parquet")
    assert_rejected_cheaply([cases / "limits" / name for name in names])


def test_a_formatted_empty_cell_does_not_count_towards_the_limit(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    workbook = openpyxl.Workbook()
    workbook.active.append(["clip_id"])
    workbook.active.append(["a"])
    workbook.active["ZZ50000"].number_format = "0.00"
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", {"clip_id": ()}).cells["clip_id"].tolist() == ["a"]


def test_the_row_limit_applies_to_a_whole_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(table_limits, "MAX_ROWS", 3)
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("clip_id\na\nb\n")
    with pytest.raises(InputError, match="limit of 3 rows"):
        read_table(tmp_path, {"clip_id": ()})
