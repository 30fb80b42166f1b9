"""Runs the analysis that a command waits for, in several processes if there is much to analyze."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
lazy import multiprocessing
lazy from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from foldline.config import Config
from foldline.errors import Unavailable
from foldline.progress import ProgressCallback
from foldline.report.analyzer import Analyzer
from foldline.store import Store, Tenant, analyses

type BatchFunction[T] = Callable[[Analyzer, Sequence[str]], T]  # a worker imports it by its name

_MIN_PARALLEL_BATCHES = 40  # fewer take less time than starting the workers
_MAX_WORKER_COUNT = 4  # more would keep SQLite's write lock from a running gateway

_worker_analyzers: dict[str, Analyzer] = {}  # by tenant name; empty in the parent process


def analyze_record(config: Config, tenant: Tenant, on_progress: ProgressCallback) -> None:
    """Update all analyses of `tenant`, whose store `config` must name. An interrupted call keeps its finished work."""
    analyzer = Analyzer(config, tenant)
    for fraction in analyzer.iter_search_steps():
        on_progress(fraction, 1)
    map_batches(analyzer, Analyzer.analyze_batch, analyses.list_outdated_ids(tenant), on_progress, use_workers=True)
    analyzer.finish_analysis()


def map_batches[T](
    analyzer: Analyzer,
    function: BatchFunction[T],
    conversation_ids: Sequence[str],
    on_progress: ProgressCallback,
    *,
    use_workers: bool,
) -> list[T]:
    """Call `function` for each batch. With `use_workers`, the analyzer's config must name its store."""
    batches = list(analyzer.iter_batches(conversation_ids))
    worker_count = min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)
    if use_workers and worker_count > 1 and len(batches) >= _MIN_PARALLEL_BATCHES:
        pending_results = _map_in_workers(analyzer, function, batches, worker_count)
    else:
        pending_results = map(partial(function, analyzer), batches)
    if batches:
        on_progress(0, len(batches))
    results = []
    for result in pending_results:
        results.append(result)
        on_progress(len(results), len(batches))
    return results


def _map_in_workers[T](
    analyzer: Analyzer, function: BatchFunction[T], batches: list[list[str]], worker_count: int
) -> Iterator[T]:
    context = multiprocessing.get_context("spawn")  # a forked process must not inherit SQLite connections
    with ProcessPoolExecutor(worker_count, context, _initialize_worker) as executor:
        try:
            yield from executor.map(partial(_call_in_worker, analyzer.config, analyzer.tenant.name, function), batches)
        except BrokenExecutor:
            raise Unavailable("a process that analyzed the record was killed; run the command again") from None


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent cancels the remaining batches
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_in_worker[T](
    config: Config, tenant_name: str, function: BatchFunction[T], conversation_ids: Sequence[str]
) -> T:
    if tenant_name not in _worker_analyzers:
        _worker_analyzers[tenant_name] = Analyzer(config, Store.open(config).get_tenant(tenant_name))
    return function(_worker_analyzers[tenant_name], conversation_ids)
