"""Score your own system's predictions on a split, or compare systems.

A FILE has a row for each clip, with its id or file name, and columns for each label (block_pred,
block_prob, block_logit or block_score) or a column prediction with class names. Several files are
several systems, unless --seeds. For a split with folds, give every clip its prediction as a test
clip.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sep28k.cli import options
from sep28k.errors import InputError
lazy from sep28k.evaluation import as_text, score_predictions
lazy from sep28k.io import Output, TableFormat, validate_output_path
lazy from sep28k.release import open_release

_TABLE_FORMATS: dict[str, TableFormat] = {".tex": "latex", ".md": "markdown", ".html": "html"}
#: The options whose values are keyword arguments of `score_predictions` as they are.
_KEYWORD_OPTIONS = (
    *("task", "min_votes", "column", "split", "test"),
    *("clips", "seeds", "name", "against", "by"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `sep28k score`."""
    add = parser.add_argument
    add(
        "config",
        metavar="SPLIT",
        help="a config's name, lopo for all shows in turn, or your own file or directory",
    )
    add("predictions", nargs="*", metavar="FILE", help="a system's predictions")
    add("--column", metavar="NAME", help="the column of parts in your split's file")
    add("--json", metavar="FILE", help="write the whole result here (-: print it)")
    add("--verbose", action="store_true", help="also show the fit to the votes")
    options.add_task(parser)
    options.add_release(parser)
    options.add_filters(parser)
    add_prediction_arguments(parser)
    add("--split", choices=("test", "validation"), default="test", help="the part to score")
    add("--test", metavar="SPLIT", help="score this split's test clips, after training on SPLIT")
    add("--clips", metavar="FILE", help="score only the clips that this table names")
    add(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score by gender, role, speaker, speaker_in_train, or any column of the release "
        "or of FILE",
    )
    add("--name", action="append", metavar="TEXT", help="the system's name; once for each system")
    add("--seeds", action="store_true", help="the files are the seeds of one system")
    add(
        "--system",
        action="append",
        nargs="+",
        default=[],
        metavar=("NAME FILE", "FILE"),
        help="a system's name and a file for each of its seeds; repeat it in place of FILE",
    )
    options.add_names(parser, "--against", "compare with the shipped svm, nn or best predictions")
    add("--table", type=Path, metavar="FILE", help="write the tables as .tex, .md or .html")
    add("--errors", metavar="FILE", help="write the errors as CSV, the most confident first")
    options.add_overwrite(parser)


def add_prediction_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_prediction_options` reads."""
    group = parser.add_argument_group("reading predictions")
    group.add_argument(
        "--prediction-column",
        action="append",
        default=[],
        dest="prediction_columns",
        metavar="COLUMN[=LABEL]",
        help="read this column as class names, or as the predictions of LABEL; repeat it for more",
    )
    thresholds = group.add_mutually_exclusive_group()
    thresholds.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="a score of at least this predicts the label; without it, 0.5, or 0 for logits",
    )
    thresholds.add_argument(
        "--tune-on",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="tune thresholds on these validation predictions, one file for each system or seed",
    )
    group.add_argument(
        "--exclude-seen",
        action="store_true",
        help="leave out the test clips that the column seen_in marks, instead of refusing them",
    )


def get_prediction_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `score_predictions` and `find_errors`."""
    names = ("prediction_columns", "threshold", "tune_on", "exclude_seen")
    return {name: getattr(args, name) for name in names}


def validate_outputs(
    args: argparse.Namespace, names: Sequence[str], inputs: Sequence[object]
) -> dict[str, Output]:
    """Return the outputs of those options `names` that are set. Each must be a different file."""
    outputs: dict[str, Output] = {}
    for name in names:
        if path := getattr(args, name):
            protected = [*inputs, *outputs.values()]
            outputs[name] = validate_output_path(
                path, overwrite=args.overwrite, inputs=protected, allow_stdout=name == "json"
            )
    return outputs


def print_result(result: Mapping[str, Any], json: Output | None, verbose: bool = False) -> None:
    """Write the JSON, and print the tables unless the JSON goes to standard output."""
    if json:
        json.write_json(result)
    if not json or json.path:
        print(as_text(result, verbose=verbose))


def run(args: argparse.Namespace) -> None:
    """Score the files, and write the requested outputs."""
    systems = {name: files for name, *files in args.system}
    if bool(systems) == bool(args.predictions) or len(systems) < len(args.system):
        raise InputError(
            "Give the files of predictions directly after SPLIT, or else give --system NAME "
            "FILE... once for each system."
        )
    if any(Path(name).suffix and Path(name).is_file() for name in systems):
        raise InputError("The values of --system must begin with the system's name, not a file.")
    if args.table and args.table.suffix.lower() not in _TABLE_FORMATS:
        raise InputError(f"{args.table}: --table takes a name that ends in .tex, .md or .html.")
    release = open_release(args.release)
    inputs = [args.config, args.test, args.clips, release.directory, *args.predictions]
    inputs += [*(args.tune_on or ()), *(file for files in systems.values() for file in files)]
    outputs = validate_outputs(args, ("json", "table", "errors"), inputs)
    result = score_predictions(
        args.config,
        systems or args.predictions,
        release=release,
        filters=options.get_filters(args),
        errors=outputs.get("errors"),
        **{name: getattr(args, name) for name in _KEYWORD_OPTIONS},
        **get_prediction_options(args),
    )
    if args.table:
        table_format = _TABLE_FORMATS[args.table.suffix.lower()]
        text = as_text(result, verbose=args.verbose, table_format=table_format)
        outputs["table"].write(text + "\n")
    print_result(result, outputs.get("json"), args.verbose)
