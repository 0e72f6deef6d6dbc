"""Download and cut episodes in parallel, and report every clip that is still missing."""

import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from more_itertools import iter_except
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from sep28k.audio import AudioLike, EpisodeShift, resolve_audio
from sep28k.corpus import Corpus
from sep28k.errors import format_truncated_list
from sep28k.fetch.download import Downloader, get_host
from sep28k.fetch.errors import EpisodeUnavailableError, raise_if_cancelled
from sep28k.fetch.limits import Limits
from sep28k.fetch.manifest import read_shifts
from sep28k.fetch.plan import Job, plan_fetch, select_clips
from sep28k.fetch.store import ClipStore
from sep28k.io import PathLike, settings, validate_output_directory

#: Each worker has one episode in progress, so this also bounds the temporary disk space.
_MAX_WORKERS = 24
_MAX_DECODERS = 2
_MISSING_COLUMNS = ["clip_id", "show", "episode", "cause", "transient"]

#: A row of `FetchResult.missing`.
type _MissingClip = tuple[str, str, str, str, bool]


@dataclass(frozen=True)
class FetchResult:
    """The outcome of `fetch` for the selected clips."""

    usable_count: int
    written_count: int
    unchecked_count: int  # Written without a check of their alignment.
    missing: pd.DataFrame
    shifts: Sequence[EpisodeShift]  # Of the written clips.


def fetch(
    audio: AudioLike,
    corpus: Corpus,
    *,
    shows: Collection[str] = (),
    clip_ids: Collection[str] | None = None,
    episode_directory: PathLike | None = None,
    limits: Limits | None = None,
) -> FetchResult:
    """Download episodes and write the missing clips as `Show/Episode/Show_Episode_Clip.wav`.

    After an error or an interruption, the same call continues and gives the same files.

    Args:
        audio: The directory to write to. Of a list, the first gets the new clips, and the clips
            in the others count as present. A misaligned file in any is renamed to NAME.old.
        corpus: The clips, and the episodes with their URLs.
        shows: Only fetch the episodes of these shows.
        clip_ids: Only fetch the episodes that contain these clips, each with all its clips.
        episode_directory: Episodes to cut without a download, named `Show/Episode.mp3` or as in
            their URL.
        limits: The connection limit, timeout and retries.

    Returns:
        `usable_count`, `written_count`, and the table `missing` with each missing clip's clip_id,
        show, episode, cause and whether it is `transient`. An unavailable episode is reported here.

    Raises:
        Sep28kError: If an argument or the proxy setting is invalid, or another fetch is running.
        OSError: If a file cannot be written, for example because the disk is full.

    Example:
        `fetch("clips", official_corpus(), shows=["HVSA"]).missing`
    """
    audio = resolve_audio(audio)
    store = ClipStore(validate_output_directory(audio.directories[0]).path, audio.align)
    selected_count = len(select_clips(corpus, shows, clip_ids))
    # Episodes are aligned in parallel, so BLAS threads would only contend.
    with store.acquire_lock(), threadpool_limits(1, "blas"):
        jobs = plan_fetch(
            audio, corpus, shows=shows, clip_ids=clip_ids, episode_directory=episode_directory
        )
        store.remove_stale_downloads(jobs)
        rows = _run_jobs(jobs, store, limits or Limits())
    missing = pd.DataFrame(rows, columns=_MISSING_COLUMNS).astype({"transient": bool})
    written_ids = {clip_id for job in jobs for clip_id in job.missing_ids} - set(missing["clip_id"])
    shifts = read_shifts([store.directory], written_ids)
    usable_count = selected_count - len(missing)
    return FetchResult(usable_count, len(written_ids), len(store.unchecked_ids), missing, shifts)


def _run_jobs(jobs: Sequence[Job], store: ClipStore, limits: Limits) -> list[_MissingClip]:
    """Process all jobs, and return their missing clips in the jobs' order."""
    cancelled = threading.Event()
    decoders = threading.Semaphore(min(settings.get_cpu_count(), _MAX_DECODERS))
    received = tqdm(desc="Received", unit="B", unit_scale=True, delay=2, leave=False, disable=None)
    hosts = {get_host(url) for job in jobs for url in job.urls}
    downloaders = {host: Downloader(limits, cancelled, received.update) for host in hosts}

    def run_job(job: Job) -> list[_MissingClip]:
        transient = False
        try:
            if not (causes := store.read_recorded_failures(job)):
                episode = _obtain_episode(job, store, downloaders)
                with decoders:
                    causes = store.write_clips(job, episode, cancelled)
        except EpisodeUnavailableError as error:
            causes, transient = dict.fromkeys(job.missing_ids, str(error)), error.transient
        except OSError as error:  # The error of a failed write names no file.
            path = error.filename or str(store.directory)
            raise OSError(error.errno, error.strerror, path) from error
        store.remove_temporary_files(job)
        return [(id_, job.show, job.episode, cause, transient) for id_, cause in causes.items()]

    queues: dict[str, deque[Job]] = defaultdict(deque)
    for job in jobs:
        queues[get_host(job.urls[0]) if job.urls and not job.local_files else ""].append(job)
    # A host has one more worker than connections, so that it stays busy while an episode is cut.
    indices = range(limits.connections + 1)
    assignments = deque(
        items for index in indices for items in queues.values() if index < len(items)
    )
    with received:
        rows = _run_workers(assignments, run_job, len(jobs), cancelled)
    return [row for job in jobs for row in rows[job]]


def _obtain_episode(job: Job, store: ClipStore, downloaders: Mapping[str, Downloader]) -> Path:
    """Return the episode's local file, or download it from the first URL that works."""
    if len(job.local_files) > 1:
        names = format_truncated_list(job.local_files)
        raise EpisodeUnavailableError(f"several files match this episode: {names}")
    if job.local_files:
        return job.local_files[0]
    if not job.urls:
        needs_account = job.availability == "account"
        raise EpisodeUnavailableError("it needs an account" if needs_account else "it has no URL")
    file, errors = store.make_download_path(job), []
    for url in job.urls:
        try:
            downloaders[get_host(url)].download_file(url, file, retry=job.availability != "gone")
            return file
        except EpisodeUnavailableError as error:
            errors.append(error)
    if job.availability == "gone":
        raise EpisodeUnavailableError(f"{errors[0]}; it is known to be gone")
    raise max(errors, key=lambda error: error.transient)


def _run_workers(
    assignments: deque[deque[Job]],
    run_job: Callable[[Job], list[_MissingClip]],
    job_count: int,
    cancelled: threading.Event,
) -> dict[Job, list[_MissingClip]]:
    """Return each job's result. A worker drains one assigned queue, then takes the next."""
    results: queue.SimpleQueue[dict[Job, list[_MissingClip]] | BaseException] = queue.SimpleQueue()

    def run_worker() -> None:
        try:
            for jobs in iter_except(assignments.popleft, IndexError):
                for job in iter_except(jobs.popleft, IndexError):
                    raise_if_cancelled(cancelled)
                    results.put({job: run_job(job)})
        except BaseException as error:
            results.put(error)

    # With an executor, Ctrl-C would wait until every stalled connection has timed out.
    worker_count = min(len(assignments), _MAX_WORKERS)
    threads = [threading.Thread(target=run_worker, daemon=True) for _ in range(worker_count)]
    rows: dict[Job, list[_MissingClip]] = {}
    try:
        for thread in threads:
            thread.start()
        for _ in tqdm(range(job_count), "Fetching", unit="episode", delay=2):
            if isinstance(result := results.get(), BaseException):
                raise result
            rows |= result
    finally:
        cancelled.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(0.05)
    return rows
