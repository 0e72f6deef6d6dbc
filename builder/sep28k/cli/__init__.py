"""The `sep28k` command: the only code that prints or exits.

Each command is a module with `add_arguments(parser)` and `run(args)`, which returns the exit
status or None. The first line of its docstring is its help. Its heavy imports are lazy.
"""

import argparse
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

lazy import argcomplete

from sep28k import __version__
from sep28k.errors import Sep28kError

COMMANDS = (
    "build",
    "fetch",
    "status",
    "embed",
    "speakers",
    "review",
    "audit",
    "baseline",
    "benchmark",
    "predict",
    "score",
    "report",
    "export",
    "publish",
    "demo",
)


class _HelpFormatter(argparse.ArgumentDefaultsHelpFormatter):
    """Shows the default of each option that has one, so that no help text has to repeat it."""

    def _get_help_string(self, action: argparse.Action) -> str | None:
        default = action.default
        if action.nargs == 0 or default is None or default in ("", [], ()):
            return action.help
        if isinstance(default, list | tuple):
            return f"{action.help} (default: {' '.join(map(str, default))})"
        return super()._get_help_string(action)


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = argparse.ArgumentParser(
        prog="sep28k",
        description="SEP-28k with speaker labels, speaker-exclusive splits and baselines.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=_HelpFormatter,
        )
        module.add_arguments(command)
        command.add_argument("--home", metavar="DIR", help="cache directory (or SEP28K_HOME)")
        command.add_argument(
            "--sources",
            metavar="DIR",
            help="directory with the upstream CSVs, instead of downloading (or SEP28K_SOURCES)",
        )
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 1 if a check fails, or 2 on an error."""
    parser = make_parser()
    if "_ARGCOMPLETE" in os.environ:  # The shell sets this when it asks for completions.
        argcomplete.autocomplete(parser)
    args = parser.parse_args(argv)
    for variable, value in (("SEP28K_HOME", args.home), ("SEP28K_SOURCES", args.sources)):
        if value:
            os.environ[variable] = value
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not fit the locale.
    logger, handler = logging.getLogger("sep28k"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        return args.run(args) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Sep28kError, OSError) as error:
        print(f"sep28k: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("sep28k: interrupted; the same command continues from here.", file=sys.stderr)
        return 130
    except Exception:  # Python itself would exit with 1, which here means that a check failed.
        traceback.print_exc()
        print("sep28k: this is a bug in the program, or it ran out of memory.", file=sys.stderr)
        return 2
    finally:
        logger.removeHandler(handler)
