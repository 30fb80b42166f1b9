"""Many concurrent streams, and many consecutive turns."""

import asyncio
import resource
import time

from stress.client_pool import run_client_pool
from stress.conversations import ScriptedConversation, create_http_session, verify_record
from stress.mock_model import serve_mock_model
from stress.process_stats import count_sockets, read_cpu_seconds, read_memory_mb
from stress.servers import ForkedGateway

_STREAM_COUNT = 500
_STREAMS_TIMEOUT_SECONDS = 300
_SOCKET_CLOSE_TIMEOUT_SECONDS = 60  # The gateway keeps idle upstream connections open for a while.

_SOAK_TURN_COUNT = 100_000
_SOAK_SAMPLE_COUNT = 10
_WARM_UP_TURN_COUNT = 50_000  # The larger caches are full after this many turns.
_MAX_MEMORY_GROWTH_RATIO = 1.1
_MAX_WRITE_AHEAD_LOG_MB = 64


def run_concurrent_streams(options):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # A stream takes two sockets in each process.
    return asyncio.run(_run_concurrent_streams(options))


def run_soak_test(options):
    return asyncio.run(_run_soak_test(options))


async def _run_concurrent_streams(options):
    stream_count = options.scale_count(_STREAM_COUNT)
    conversations = [ScriptedConversation(number, always_streams=True) for number in range(stream_count)]
    first_chunk_times = []
    all_open_event = asyncio.Event()

    def record_first_chunk():
        first_chunk_times.append(time.monotonic())
        if len(first_chunk_times) == stream_count:
            all_open_event.set()

    async with serve_mock_model() as model, ForkedGateway(options.scratch_directory, model.url) as gateway:
        model.resume_event = all_open_event  # No stream ends before every client has received a chunk.
        idle_socket_count = count_sockets(gateway.pid)
        start_time = time.monotonic()
        async with create_http_session() as session, asyncio.timeout(_STREAMS_TIMEOUT_SECONDS):
            turns = [client.send_next_turn(session, gateway.url, record_first_chunk) for client in conversations]
            async for turn in asyncio.as_completed(turns):
                failure = await turn
                assert failure is None, failure
        figures = {
            "streams": stream_count,
            "all_open_s": round(first_chunk_times[-1] - start_time, 1),
            "gateway_cpu_s": read_cpu_seconds(gateway.pid),
            "peak_mb": read_memory_mb(gateway.pid, "VmHWM"),
        }
        async with asyncio.timeout(_SOCKET_CLOSE_TIMEOUT_SECONDS):
            while count_sockets(gateway.pid) > idle_socket_count:
                await asyncio.sleep(0.2)
    return figures | {"recorded": verify_record(gateway.database_url, conversations)["turns"]}


async def _run_soak_test(options):
    turns_per_sample = options.scale_count(_SOAK_TURN_COUNT / _SOAK_SAMPLE_COUNT)
    memory_mb_by_turn = {}
    log_sizes_mb = []
    async with (
        serve_mock_model(is_strict=False) as model,
        ForkedGateway(options.scratch_directory, model.url) as gateway,
    ):
        async with run_client_pool(gateway, client_count=4, keeps_conversations=False) as clients:
            for sample_number in range(1, _SOAK_SAMPLE_COUNT + 1):
                turn_count = sample_number * turns_per_sample
                await clients.wait_for_turns(turn_count - clients.completed_count)
                memory_mb_by_turn[turn_count] = read_memory_mb(gateway.pid)
                log_sizes_mb.append((options.scratch_directory / "record.db-wal").stat().st_size >> 20)
                print(
                    f"       {turn_count} turns: {memory_mb_by_turn[turn_count]} MB, "
                    f"{count_sockets(gateway.pid)} sockets, {log_sizes_mb[-1]} MB of write-ahead log",
                    flush=True,
                )
        cpu_seconds = read_cpu_seconds(gateway.pid)

    assert not clients.failures, clients.failures[:3]
    assert max(log_sizes_mb) <= _MAX_WRITE_AHEAD_LOG_MB, f"SQLite's write-ahead log keeps growing: {log_sizes_mb}"
    warm_memory_mb = [size for turn_count, size in memory_mb_by_turn.items() if turn_count >= _WARM_UP_TURN_COUNT]
    if warm_memory_mb:
        limit_mb = _MAX_MEMORY_GROWTH_RATIO * warm_memory_mb[0]
        assert max(warm_memory_mb) <= limit_mb, f"memory keeps growing: {memory_mb_by_turn}"
    return {
        "turns": clients.completed_count,
        "summaries": model.summary_count,
        "mb": list(memory_mb_by_turn.values()),
        "gateway_cpu_ms_per_turn": round(1000 * cpu_seconds / clients.completed_count, 1),
        "log_mb": max(log_sizes_mb),
        "memory_is_stable": True if len(warm_memory_mb) > 1 else "too few turns to measure",
    }
