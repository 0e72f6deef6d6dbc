"""Run every stage on the synthetic corpus, without downloads or trained weights."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sklearn.metrics import adjusted_rand_score

from sep28k.baselines import run_baseline
from sep28k.corpus import read_corpus
from sep28k.demo.corpus import write_demo_corpus
from sep28k.encoders import get_encoder
from sep28k.errors import InputError
from sep28k.evaluation import Result, write_result
from sep28k.io import PathLike, atomic, validate_output_directory
from sep28k.release import Release, build_release
from sep28k.report import write_report
from sep28k.speakers import label_speakers, read_speakers, write_speakers

logger = logging.getLogger(__name__)

DEMO_CONFIG = "sep28k_x_custom"
_MANIFEST_FILENAME = "SYNTHETIC.txt"
_MANIFEST = """Written by `sep28k demo`. Every voice and label here is generated; none is SEP-28k's.
The next run replaces corpus/, release/, speakers.parquet, svm.json and report.html.
"""


@dataclass(frozen=True)
class DemoResult:
    """`label_scores` has each method's adjusted Rand index and host flag accuracy."""

    label_scores: dict[str, tuple[float, float]]
    release: Release
    audio: Path
    baseline: Result
    report: Path


def run_demo(output_directory: PathLike, *, overwrite: bool = False) -> DemoResult:
    """Run the pipeline in a directory that is new or empty, or holds an earlier demo."""
    directory = validate_output_directory(output_directory).path
    if any(directory.glob("*")) and not (overwrite or (directory / _MANIFEST_FILENAME).exists()):
        raise InputError(
            f"{directory}: not empty and not an earlier demo. Give a new directory, or --overwrite."
        )
    atomic.write_text(directory / _MANIFEST_FILENAME, _MANIFEST)
    logger.info("Generating synthetic podcasts in %s", directory / "corpus")
    paths = write_demo_corpus(directory / "corpus", as_mp3_episodes=True, overwrite=True)
    corpus, encoder = read_corpus(paths.labels, paths.episodes), get_encoder("spectral")
    truth = read_speakers(paths.truth, corpus.clips).table

    label_scores = {}
    for method in ("paper", "linked"):  # The release uses the labels of the last method.
        speakers = label_speakers(corpus, paths.audio, encoder, method=method)
        label_scores[method] = (
            adjusted_rand_score(truth["speaker"], speakers.table["speaker"]),
            (truth["is_host"] == speakers.table["is_host"]).fillna(False).mean(),
        )
    write_speakers(speakers, directory / "speakers.parquet", overwrite=True)
    release = build_release(directory / "release", corpus, speakers, synthetic=True, overwrite=True)

    run = run_baseline(DEMO_CONFIG, paths.audio, "svm", features=encoder, release=release)
    write_result(directory / "svm.json", run.result, overwrite=True)
    write_report(release, directory / "report.html", [directory / "svm.json"], overwrite=True)
    return DemoResult(label_scores, release, paths.audio, run.result, directory / "report.html")
