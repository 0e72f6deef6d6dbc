"""The options of commands that run an encoder."""

import argparse
from collections.abc import Collection

from sep28k.encoders import ENCODERS, PRECISIONS, Encoder, EncoderOptions
from sep28k.errors import InputError


def add_encoder(parser: argparse.ArgumentParser, names: Collection[str], default: str = "") -> None:
    """Add the options of the encoders in `names`. The first is used unless `default` says how."""
    group, first_name = parser.add_argument_group("encoder"), next(iter(names))
    parser.set_defaults(encoder=None, default_encoder=first_name)
    if len(names) > 1:
        help_text = f"the feature extractor (default: {default or first_name})"
        group.add_argument("--encoder", choices=list(names), help=help_text)
    for name in names:
        if model_help := ENCODERS[name].model_help:
            group.add_argument(f"--{name}", metavar="MODEL", help=model_help)
    group.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="fp32 is the reference, and auto is the fastest precision that stays close to it",
    )
    group.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def get_encoder_options(args: argparse.Namespace) -> EncoderOptions:
    """Read the options that `add_encoder` added. A model's option implies its encoder."""
    models = {name: model for name in ENCODERS if (model := getattr(args, name, None))}
    requests = {name: f"--{name}" for name in models}
    if args.encoder:
        requests[args.encoder] = f"--encoder {args.encoder}"
    if len(requests) > 1:
        raise InputError(f"{' and '.join(requests.values())} name different encoders. Give one.")
    return EncoderOptions(
        next(iter(requests), None), next(iter(models.values()), None), args.precision, args.device
    )


def create_encoder(args: argparse.Namespace) -> Encoder:
    """Create the encoder that the options name, or the command's default."""
    return get_encoder_options(args).create_encoder(args.default_encoder)
