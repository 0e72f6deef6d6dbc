"""Run the whole pipeline on a small synthetic corpus, offline."""

import argparse

from sep28k.cli import options
lazy from sep28k.dataset import load
lazy from sep28k.demo import DEMO_CONFIG, run_demo
lazy from sep28k.evaluation import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("--out", default="demo", metavar="DIR", help="output directory")
    options.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    """Run the demo, and print a summary of each stage."""
    demo = run_demo(args.out, overwrite=args.overwrite)
    print("\nSYNTHETIC DEMO: generated voices and labels. No figure here describes SEP-28k.")
    print("The spectral encoder, which has no trained weights, replaces ECAPA and wav2vec 2.0.\n")
    for method, (rand_index, accuracy) in demo.label_scores.items():
        print(f"--method {method}: adjusted Rand index {rand_index:.2f}, host flag {accuracy:.0%}")
    parts = load(DEMO_CONFIG, audio=demo.audio, release=demo.release)
    sizes = ", ".join(f"{len(rows)} {part}" for part, rows in parts.items())
    print(f"\nRelease: {demo.release.directory}, {len(demo.release.configs)} configs")
    print(f"{DEMO_CONFIG}, loaded with audio: {sizes}")
    print(f"Report: {demo.report}\n")
    print(as_text(demo.baseline))
