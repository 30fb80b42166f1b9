"""Several worker processes behind one socket. Like replicas, they share only the store."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from prometheus_client.multiprocess import mark_process_dead

from foldline.errors import ConfigError, FoldlineError
from foldline.server.logs import log_to_stderr
from foldline.server.metrics import MULTIPROCESS_DIRECTORY_VARIABLE
from foldline.server.options import ServiceOptions
from foldline.server.service import run_service

logger = logging.getLogger("foldline")

_SPAWN_CONTEXT = multiprocessing.get_context("spawn")  # a fork would share the parent's database connections
_RESTART_DELAY_SECONDS = 1.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_READY_MESSAGE = ""  # any other message from a worker is the reason why it did not start


def run_workers(
    options: ServiceOptions, listener: socket.socket, on_ready: Callable[[], None], worker_count: int
) -> None:
    """Keep `worker_count` workers running until SIGINT or SIGTERM, then wait while each drains its requests."""
    with tempfile.TemporaryDirectory(prefix="foldline-metrics-") as metrics_directory, log_to_stderr(options.log_level):
        os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = metrics_directory
        pool = _WorkerPool(options, listener)
        try:
            for signal_number in _STOP_SIGNALS:
                signal.signal(signal_number, _handle_stop_signal)
            pool.start_workers(worker_count)
            on_ready()
            while True:
                pool.replace_exited_workers()
        except KeyboardInterrupt:
            pass
        finally:
            pool.stop_workers()


class _WorkerPool:
    def __init__(self, options: ServiceOptions, listener: socket.socket) -> None:
        self._options = options
        self._listener = listener
        self._pipes: dict[BaseProcess, Connection] = {}

    def start_workers(self, worker_count: int) -> None:
        """Start the workers in parallel and wait until they are ready. Raise `ConfigError` if one fails."""
        pipes = [self._spawn_worker() for _ in range(worker_count)]
        for pipe in pipes:
            try:
                message = pipe.recv()
            except EOFError, OSError:
                message = "a worker exited during start-up"
            if message != _READY_MESSAGE:
                raise ConfigError(message)

    def replace_exited_workers(self) -> None:
        """Wait until at least one worker has exited, and start a replacement for each."""
        wait([worker.sentinel for worker in self._pipes])
        exited_workers = [worker for worker in self._pipes if not worker.is_alive()]
        for worker in exited_workers:
            logger.error("worker ended", extra={"worker": worker.pid, "exit": worker.exitcode})
            mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
            self._pipes.pop(worker).close()
            try:
                self.start_workers(1)
            except ConfigError as error:  # the failed replacement exits too, so the next call tries again
                logger.error("worker did not start", extra={"cause": str(error)})
                time.sleep(_RESTART_DELAY_SECONDS)

    def stop_workers(self) -> None:
        self._listener.close()  # otherwise connections would queue for workers that no longer accept them
        for worker in self._pipes:
            worker.terminate()
        for worker in self._pipes:
            worker.join()

    def _spawn_worker(self) -> Connection:
        parent_pipe, worker_pipe = _SPAWN_CONTEXT.Pipe()
        worker = _SPAWN_CONTEXT.Process(target=_run_worker, args=(self._options, self._listener, worker_pipe))
        with worker_pipe:
            worker.start()
        self._pipes[worker] = parent_pipe
        return parent_pipe


def _handle_stop_signal(signal_number: int, frame: object) -> None:
    """Interrupt the supervisor once. Later signals are ignored, so that it keeps waiting for its workers."""
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise KeyboardInterrupt


def _run_worker(options: ServiceOptions, listener: socket.socket, pipe: Connection) -> None:
    threading.Thread(target=_terminate_with_parent, args=(pipe,), daemon=True).start()
    try:
        run_service(options, listener, lambda: pipe.send(_READY_MESSAGE))
    except FoldlineError as error:
        pipe.send(str(error))
        sys.exit(1)
    except KeyboardInterrupt:  # Ctrl-C came before the signal handlers were installed
        pass


def _terminate_with_parent(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        pipe.recv()  # the parent sends nothing, so this ends only when it closes the pipe or dies
    os.kill(os.getpid(), signal.SIGTERM)
