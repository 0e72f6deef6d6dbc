"""Fill the feature cache.

Other commands do this on demand. An interrupted run continues where it stopped.
"""

import argparse

from sep28k.cli import encoder_options, options
from sep28k.encoders import ENCODERS
lazy from sep28k.audio import find_audio
lazy from sep28k.features import FeatureCache, fill


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    options.add_audio(parser)
    encoder_options.add_encoder(parser, ENCODERS)
    options.add_corpus(parser)


def run(args: argparse.Namespace) -> None:
    """Encode every usable clip that is not cached yet."""
    encoder = encoder_options.create_encoder(args)
    clips = options.read_corpus_from_args(args).clips
    usable = find_audio(args.audio, clips).require_usable()
    encoded_count = fill(usable, encoder)
    print(
        f"{len(usable):,} of {len(clips):,} clips have usable audio. Their features are in "
        f"{FeatureCache(encoder.key).path} ({encoded_count:,} newly encoded)."
    )
