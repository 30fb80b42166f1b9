"""A database that is down, locked or full, under load. The gateway is never restarted."""

import asyncio
import errno
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from functools import partial

import psycopg

from stress.client_pool import run_client_pool
from stress.conversations import verify_record
from stress.mock_model import serve_mock_model
from stress.servers import ForkedGateway, PostgresServer

_FILE_SYSTEM_MB = 128
_FAILURES_PER_OUTAGE = 16
_WARM_UP_TURN_COUNT = 100
_TURNS_AFTER_OUTAGE = 200


def run_sqlite_outages(options):
    with mount_small_file_system(options.scratch_directory / "disk") as mount_point:
        record_path = mount_point / "record.db"
        connect = partial(sqlite3.connect, record_path, timeout=60)
        outages = {
            "locked": partial(_hold_lock, connect, "BEGIN EXCLUSIVE"),
            "full": partial(fill_file_system, mount_point),
        }
        return asyncio.run(_run_outages(options, f"sqlite:///{record_path}", outages))


def run_postgres_outages(options):
    with (
        mount_small_file_system(options.scratch_directory / "disk") as mount_point,
        PostgresServer(mount_point / "postgres") as server,
    ):
        outages = {
            "down": server.simulate_crash,
            "locked": partial(_hold_lock, partial(psycopg.connect, server.url), "LOCK TABLE turns"),
            "full": partial(fill_file_system, mount_point),
        }
        return asyncio.run(_run_outages(options, server.url, outages))


@contextmanager
def mount_small_file_system(mount_point):
    mount_point.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_FILE_SYSTEM_MB}m", "none", mount_point], check=True)
    try:
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)


@contextmanager
def fill_file_system(mount_point):
    padding_path = mount_point / "padding"
    with padding_path.open("wb", buffering=0) as padding_file:
        try:
            while True:
                padding_file.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    yield
    padding_path.unlink()


@contextmanager
def _hold_lock(connect, lock_statement):
    with closing(connect()) as connection:
        connection.execute(lock_statement)
        yield


async def _run_outages(options, database_url, outages):
    """`outages` maps a name to a function whose context manager makes the database unavailable."""
    figures = {}
    async with (
        serve_mock_model() as model,
        ForkedGateway(options.scratch_directory / "gateway", model.url, database_url) as gateway,
        run_client_pool(gateway) as clients,
    ):
        await clients.wait_for_turns(_WARM_UP_TURN_COUNT)
        for name, start_outage in outages.items():
            initial_failure_count = len(clients.failures)
            with start_outage():
                await clients.wait_for_failures(_FAILURES_PER_OUTAGE)
            outage_end_time = time.monotonic()
            await clients.wait_for_turns(1)
            recovery_seconds = round(time.monotonic() - outage_end_time, 2)
            await clients.wait_for_turns(_TURNS_AFTER_OUTAGE)
            figures[name] = {"recovered_s": recovery_seconds, "refused": len(clients.failures) - initial_failure_count}
        # Every conversation that an outage interrupted must reach its last turn.
        started_conversations = list(clients.conversations)
        await clients.wait_until(lambda: all(conversation.is_finished for conversation in started_conversations))

    for failure in clients.failures:
        details = (failure.status, failure.body[-400:])
        assert failure.status in (200, 503), details
        assert "the store is" in failure.body, details
        assert "try again" in failure.body, details
    return figures | verify_record(database_url, clients.conversations)
