"""Train a dysfluency detector on a split and score it.

svm and nn are the paper's classifiers on wav2vec 2.0, and linear is ridge regression on the same
vectors. slp is a single-layer perceptron on ten acoustic cues, and best is our own detector.
"""

import argparse

from sep28k.baselines import MODELS
from sep28k.cli.experiment_options import SPLIT_HELP, add_experiment_options, get_experiment_options
from sep28k.cli.score import print_result, validate_outputs
lazy from sep28k.baselines import run_baseline
lazy from sep28k.evaluation import write_predictions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("config", metavar="SPLIT", help=SPLIT_HELP)
    parser.add_argument("--model", choices=MODELS, default="svm", help="the model to train")
    parser.add_argument("--json", metavar="FILE", help="write the whole result here (-: print it)")
    parser.add_argument("--predictions", metavar="FILE", help="write a CSV for `sep28k score`")
    parser.add_argument("--save", metavar="FILE", help="write the model for `sep28k predict`")
    parser.add_argument("--verbose", action="store_true", help="also print the fit to the votes")
    add_experiment_options(parser)


def run(args: argparse.Namespace) -> None:
    """Validate the outputs, train and test the model, and print its result."""
    inputs = [args.config, args.test, args.features, args.release, args.test_release]
    inputs += [args.w2v2, args.whisper, args.ecapa]
    outputs = validate_outputs(args, ("json", "predictions", "save"), inputs)
    options = get_experiment_options(args)
    outcome = run_baseline(args.config, args.audio, args.model, save=outputs.get("save"), **options)
    if args.predictions:
        write_predictions(outputs["predictions"], outcome.predictions)
    print_result(outcome.result, outputs.get("json"), verbose=args.verbose)
