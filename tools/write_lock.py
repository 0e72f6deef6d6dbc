"""Write the names and versions in a pip installation report as a constraints file."""

import json
import sys
from pathlib import Path

HEADER = "# The versions that `make demo`, `make test` and CI install. `make lock` renews them.\n"


def write_lock(report_path: Path, lock_path: Path) -> None:
    """Pin every package of the report, except this project."""
    report = json.loads(report_path.read_bytes())
    packages = (entry["metadata"] for entry in report["install"] if not entry["is_direct"])
    pins = sorted(f"{p['name'].lower().replace('_', '-')}=={p['version']}\n" for p in packages)
    lock_path.write_text(HEADER + "".join(pins), encoding="utf-8")


if __name__ == "__main__":
    write_lock(*map(Path, sys.argv[1:]))
