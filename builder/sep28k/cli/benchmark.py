"""Run several models on several splits, and write tables for a paper.

By default, the SVM and NN of Bayerl et al. (2022) run on their seven protocols and on sep28k_x2.
The directory keeps every result with its predictions, and a later run reuses those whose inputs
are the same. table.md and table.tex show every result there, also one from `baseline` or `score`.
"""

import argparse

from sep28k.baselines import MODELS
from sep28k.cli.experiment_options import SPLIT_HELP, add_experiment_options, get_experiment_options
lazy from sep28k.baselines import run_benchmark


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("splits", nargs="*", metavar="SPLIT", help=SPLIT_HELP)
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="directory for results, predictions and tables"
    )
    parser.add_argument(
        "--model",
        choices=MODELS,
        action="extend",
        nargs="+",
        help="the models to train, in place of svm and nn",
    )
    parser.add_argument(
        "--cv-seeds",
        type=int,
        metavar="N",
        help="replaces --seeds for sep28k_cv5 and sep28k_cv10, for which the paper has 5",
    )
    add_experiment_options(parser)


def run(args: argparse.Namespace) -> None:
    """Run the benchmark, and print its table."""
    models, options = args.model or ("svm", "nn"), get_experiment_options(args)
    benchmark = run_benchmark(
        args.splits, args.audio, models, out=args.out, cv_seeds=args.cv_seeds, **options
    )
    print(benchmark.table, end="")
