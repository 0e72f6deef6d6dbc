"""Upload a release to the Hugging Face Hub and tag its version.

Only the card, the manifest and the tables that it lists are uploaded. A tag is never moved.
"""

import argparse

from sep28k.cli import options
lazy from sep28k.publish import files_to_publish, get_release_tag, publish
lazy from sep28k.release import open_release


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("repo", metavar="ORG/NAME", help="the dataset's name on the Hub")
    options.add_release(parser)
    parser.add_argument(
        "--public", action="store_true", help="make a new repository public instead of private"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check and list the files, without the network"
    )


def run(args: argparse.Namespace) -> None:
    """Publish the release, or list its files."""
    release = open_release(args.release)
    if args.dry_run:
        files = files_to_publish(release, args.repo)
        for name, content in files.items():
            print(f"{len(content):>11,}  {name}")
        megabytes = sum(map(len, files.values())) / 1e6
        print(
            f"{len(files)} files ({megabytes:.1f} MB) would go to {args.repo}, "
            f"tagged {get_release_tag(release)}. Nothing was uploaded."
        )
        return
    result = publish(release, args.repo, public=args.public)
    print(f"{result.tag} is {'now' if result.uploaded else 'already'} at {result.url}.")
    if result.private:
        print(
            "The repository is private, so on a free account the Hub shows no dataset viewer. "
            "Its settings page can make it public."
        )
    arguments = f"{args.repo!r}, {release.default_config!r}, revision={result.tag!r}"
    print(f"Open it with datasets.load_dataset({arguments}).")
