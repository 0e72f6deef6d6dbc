"""Run the examples of a manual page. As a script, write their real output into the tutorial.

python tools/run_examples.py AUDIO_DIRECTORY
"""

import io
import re
import shlex
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

from sep28k.cli import main

TUTORIAL_PATH = Path(__file__).parents[1] / "docs" / "tutorial.md"
#: A block's info string is its language, optionally followed by `real-data` or `output`.
CODE_BLOCK = re.compile(r"^```(\w+) ?([\w-]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_block(language: str, code: str, namespace: dict) -> None:
    """Run a `python` block, or the `sep28k` commands of an `sh` block."""
    if language == "python":
        exec(compile(code, "example", "exec"), namespace)
    elif language == "sh":
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program != "sep28k" or main(arguments) != 0:
                raise RuntimeError(f"This example failed: {line}")


def fill_outputs(page: str) -> str:
    """Run every example, and replace each `output` block with what the previous one printed."""
    namespace, stdout = {}, io.StringIO()

    def process_block(match: re.Match) -> str:
        language, tag, code = match.groups()
        if tag == "output":
            return f"```text output\n{stdout.getvalue().strip()}\n```"
        stdout.seek(0)
        stdout.truncate()
        with redirect_stdout(stdout):
            run_block(language, code, namespace)
        return match[0]

    return CODE_BLOCK.sub(process_block, page)


if __name__ == "__main__":
    audio_directory = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("clips").symlink_to(audio_directory)
        text = fill_outputs(TUTORIAL_PATH.read_text(encoding="utf-8"))
    TUTORIAL_PATH.write_text(text.replace(str(audio_directory), "clips"), encoding="utf-8")
