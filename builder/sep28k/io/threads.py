"""Run independent jobs on all cores, with BLAS limited to one thread.

This is faster than threads inside each matrix product, and results do not depend on the core count.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice

from threadpoolctl import ThreadpoolController

from sep28k.io import settings

#: Each worker holds one job's arrays, so this also bounds memory on a large machine.
MAX_WORKERS = 16


@contextmanager
def open_thread_pool(worker_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool. On exit, running jobs finish and queued ones are cancelled."""
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_threads[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    max_workers: int = MAX_WORKERS,
    first_in_caller: bool = False,
    prefetch: int = 4,
) -> Iterator[Result]:
    """Yield the results in the order of `jobs`, with `prefetch` jobs queued for each worker."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    thread_limit = (limit.isdigit() and int(limit)) or max_workers
    worker_count = max(1, min(settings.get_cpu_count(), max_workers, thread_limit))
    buffer_size = min(max(1, prefetch * worker_count), sys.maxsize)
    remaining = iter(jobs)
    blas_limit = _get_controller(len(sys.modules)).limit(limits=1, user_api="blas")
    with blas_limit, open_thread_pool(worker_count) as pool:
        # On the calling thread, loading a model can be interrupted and fails only once.
        yield from map(function, islice(remaining, int(first_in_caller)))
        yield from pool.map(function, remaining, buffersize=buffer_size)


def run_in_threads[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    max_workers: int = 8,
) -> list[Result]:
    """Return all results of `map_in_threads`, for a few jobs of any durations."""
    return list(map_in_threads(function, jobs, max_workers=max_workers, prefetch=sys.maxsize))


@lru_cache(1)
def _get_controller(module_count: int) -> ThreadpoolController:
    """Search for BLAS libraries again only after an import, which may add one, as SciPy does."""
    return ThreadpoolController()
