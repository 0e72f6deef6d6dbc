"""Options that several commands share."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from sep28k.audio import resolve_audio
from sep28k.corpus import RATER_COUNT
from sep28k.errors import InputError
from sep28k.filters import Filters
from sep28k.io import settings
lazy from sep28k import sources
lazy from sep28k.corpus import Corpus, read_corpus

#: The options that are keyword arguments of `read_corpus`.
_CORPUS_OPTIONS = ("episodes", "raters", "label_columns", "class_names", "speaker_column")


class _AudioAction(argparse.Action):
    """Resolves `args.audio` from every `--audio` and `--no-align`, in any order."""

    def __call__(self, _: object, args: argparse.Namespace, value: Any, *__: object) -> None:
        if self.dest == "align":
            args.align = False
        else:
            args.audio_directories = [*args.audio_directories, value]
        audio = args.audio_directories or args.audio
        args.audio = audio and resolve_audio(audio, align=args.align)


def add_audio(
    parser: argparse.ArgumentParser, *, required: bool = True, environment: bool = True
) -> None:
    """Add `--audio` and `--no-align`. With `environment`, SEP28K_AUDIO is the default."""
    default = settings.get_environment_path("SEP28K_AUDIO") if environment else None
    parser.set_defaults(audio_directories=[])
    # Repeated, because a list of values would consume a positional argument that follows it.
    parser.add_argument(
        "--audio",
        action=_AudioAction,
        type=Path,
        metavar="DIR",
        default=default and resolve_audio(default),
        required=required and default is None,
        help="directory of clips or whole episodes; repeat the option for several"
        + " (or SEP28K_AUDIO)" * environment,
    )
    parser.add_argument(
        "--no-align",
        action=_AudioAction,
        dest="align",
        nargs=0,
        default=True,
        help="cut episodes at their given offsets, and keep clips that look misaligned",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`, which every command that writes has."""
    parser.add_argument(
        "--overwrite", action="store_true", help="replace existing outputs, but never an input"
    )


def add_corpus(parser: argparse.ArgumentParser) -> None:
    """Add the options that `read_corpus_from_args` reads."""
    group = parser.add_argument_group("your own corpus, instead of SEP-28k and FluencyBank")
    group.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="table of clips or timed annotations, or a directory with tables of the parts",
    )
    group.add_argument("--episodes", type=Path, metavar="FILE", help="table of episodes")
    group.add_argument(
        "--raters", type=int, metavar="N", help=f"votes on each clip, if not {RATER_COUNT}"
    )
    group.add_argument(
        "--label-columns",
        action="extend",
        nargs="*",
        metavar="NAME",
        help="the labels, besides those with a known name or the suffix _votes",
    )
    group.add_argument(
        "--class-names",
        action="extend",
        nargs="+",
        metavar="OLD=NEW",
        help="what each unknown class is: one of our labels, fluent, or a new name",
    )
    group.add_argument(
        "--speaker-column", metavar="NAME", help="the column of speakers, if not `speaker`"
    )


def read_corpus_from_args(args: argparse.Namespace, *, votes: bool = True) -> Corpus:
    """Read the corpus of `--labels`, or the official one. Without `votes`, no label is read."""
    keywords = {name: vars(args)[name] for name in _CORPUS_OPTIONS if vars(args)[name] is not None}
    if not args.labels:
        if keywords:
            flag = "--" + next(iter(keywords)).replace("_", "-")
            raise InputError(f"{flag} describes a corpus of your own, so it needs --labels too.")
        return sources.official_corpus()
    if args.class_names:
        keywords["class_names"] = dict(pair.rpartition("=")[::2] for pair in args.class_names)
    return read_corpus(args.labels, votes=votes, **keywords)


def add_release(parser: argparse.ArgumentParser) -> None:
    """Add `--release`."""
    parser.add_argument(
        "--release",
        metavar="DIR",
        help="a directory from `sep28k build`, or ORG/NAME[@REVISION] on the Hub; "
        "without it, the official release is used, and built on first use",
    )


def add_names(parser: argparse.ArgumentParser, flag: str, help_text: str) -> None:
    """Add an option that takes a list of names and may be repeated."""
    parser.add_argument(
        flag, action="extend", nargs="+", default=[], metavar="NAME", help=help_text
    )


def add_json(parser: argparse.ArgumentParser, help_text: str) -> None:
    """Add `--json [FILE]`, whose value is `-` without a file."""
    parser.add_argument("--json", nargs="?", const="-", metavar="FILE", help=help_text)


def add_filters(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of `Filters`."""
    group = parser.add_argument_group("filters (inclusive; a null metric passes)")
    for field in fields(Filters):
        flag = "--" + field.name.replace("_", "-")
        if field.default is False:
            group.add_argument(flag, action="store_true", help=field.metadata["help"])
        elif field.name.endswith("_votes"):
            group.add_argument(flag, type=int, metavar="N")
        else:
            group.add_argument(flag, type=float, metavar="X")


def get_filters(args: argparse.Namespace) -> Filters:
    """Return the filters that the options of `add_filters` set."""
    return Filters(**{field.name: getattr(args, field.name) for field in fields(Filters)})


def add_task(parser: argparse.ArgumentParser, *, default: str | None = "types") -> None:
    """Add `--task` and `--min-votes`. The corpus decides which tasks exist."""
    parser.add_argument(
        "--task",
        default=default,
        metavar="NAME",
        help="types: each dysfluency type; binary: fluent or not; single: fluent or the only "
        "type; or the name of a type, such as block: that type against fluent clips",
    )
    parser.add_argument(
        "--min-votes",
        type=int,
        metavar="N",
        help="votes from which a label holds; without it, a majority of the raters",
    )
