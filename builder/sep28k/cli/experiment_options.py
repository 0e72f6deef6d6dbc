"""The options of the commands that train models."""

import argparse
from pathlib import Path
from typing import Any

from sep28k.audio import resolve_audio
from sep28k.cli.encoder_options import add_encoder, get_encoder_options
from sep28k.cli.options import (
    add_audio,
    add_filters,
    add_overwrite,
    add_release,
    add_task,
    get_filters,
)
from sep28k.errors import InputError

SPLIT_HELP = "a config, lopo for each show in turn, or a table or directory with your own split"
#: The options whose values are keyword arguments of `run_baseline` and `run_benchmark` as they are.
_KEYWORD_OPTIONS = (
    *("layer", "task", "min_votes", "column", "loso", "seed", "seeds", "name"),
    *("release", "test", "test_release", "overwrite"),
)


def add_experiment_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_experiment_options` reads."""
    add_audio(parser, required=False)
    parser.add_argument(
        "--features",
        type=Path,
        metavar="FILE",
        help="your own vectors instead of audio: a table, or .npz with clip_id and features",
    )
    parser.add_argument("--layer", type=int, metavar="N", help="use this layer, counted from 1")
    add_task(parser)
    parser.add_argument("--column", metavar="NAME", help="the column of parts in your own split")
    parser.add_argument(
        "--loso", action="store_true", help="leave out each speaker in turn (linear and slp)"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed for training, and for the folds of sep28k_cv5 and sep28k_cv10",
    )
    parser.add_argument(
        "--seeds",
        type=int,
        default=1,
        metavar="N",
        help="also give the mean and standard deviation over N consecutive seeds",
    )
    parser.add_argument("--name", metavar="TEXT", help="a name for this system in tables")
    add_release(parser)
    add_overwrite(parser)
    group = parser.add_argument_group("testing on another split or corpus")
    group.add_argument("--test", metavar="SPLIT", help="score this split's test clips")
    group.add_argument("--test-release", metavar="DIR", help="its release, if not --release")
    group.add_argument(
        "--test-audio",
        type=Path,
        action="append",
        metavar="DIR",
        help="its audio, if not --audio; repeat the option for several directories",
    )
    add_encoder(parser, ("w2v2", "whisper", "spectral", "ecapa"), "whisper for best, else w2v2")
    add_filters(parser)


def get_experiment_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `run_baseline` and `run_benchmark` share."""
    encoder = get_encoder_options(args)
    if args.features and encoder.name:
        raise InputError(f"--features replaces the encoder, so {encoder.name} cannot be used too.")
    return {name: getattr(args, name) for name in _KEYWORD_OPTIONS} | {
        "features": args.features or encoder,
        "filters": get_filters(args),
        "test_audio": args.test_audio and resolve_audio(args.test_audio, align=args.align),
    }
