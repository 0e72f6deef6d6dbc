"""Label each clip's speaker from its audio, with quality metrics."""

import argparse

from sep28k.cli import encoder_options, options
lazy from sep28k.release import load_shipped_speakers
lazy from sep28k.speakers import (
    label_speakers,
    read_speakers,
    validate_speakers_path,
    write_speakers,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    options.add_audio(parser)
    parser.add_argument("--out", metavar="FILE", required=True, help="a .parquet file")
    options.add_overwrite(parser)
    parser.add_argument(
        "--method",
        choices=("linked", "paper"),
        default="linked",
        help="linked takes the voices that recur for hosts; paper follows Bayerl et al. 2022",
    )
    parser.add_argument(
        "--keep-ids",
        metavar="FILE",
        help="earlier labels whose voice ids are kept; for SEP-28k, otherwise the shipped ones",
    )
    paper = parser.add_argument_group("options of --method paper")
    paper.add_argument(
        "--clustering",
        choices=("kmeans", "gmm"),
        default="kmeans",
        help="how episodes are clustered",
    )
    paper.add_argument(
        "--pca", choices=("episode", "show"), default="episode", help="what each PCA is fitted to"
    )
    encoder_options.add_encoder(parser, ("ecapa", "ge2e", "spectral"))
    options.add_corpus(parser)


def run(args: argparse.Namespace) -> None:
    """Label the corpus, write the speaker file and print a summary."""
    inputs = [args.labels, args.episodes, args.keep_ids]
    output = validate_speakers_path(args.out, overwrite=args.overwrite, inputs=inputs)
    encoder = encoder_options.create_encoder(args)
    corpus = options.read_corpus_from_args(args, votes=False)
    previous = load_shipped_speakers() if corpus.official else None
    if args.keep_ids:
        previous = read_speakers(args.keep_ids, corpus.clips)
    speakers = label_speakers(
        corpus,
        args.audio,
        encoder,
        method=args.method,
        clustering=args.clustering,
        pca=args.pca,
        keep_ids=previous,
    )
    write_speakers(speakers, output)
    table = speakers.table
    sources = ", ".join(
        f"{name} {n:,}" for name, n in table["speaker_source"].value_counts().items()
    )
    print(
        f"Wrote {args.out}: {table['speaker'].nunique():,} speakers in {len(table):,} clips, "
        f"{table['is_host'].sum():,} of them a host's. Evidence: {sources}."
    )
    silhouettes = speakers.get_labels(corpus.clips)["silhouette"]
    episode_means = silhouettes.groupby(corpus.get_episode_indices()).mean()
    if episode_means.notna().any():
        print(f"Mean episode silhouette: {episode_means.mean():.2f}.")
