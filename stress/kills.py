"""Send SIGKILL at random moments under load, and compare the views with those of a gateway that is never killed."""

import asyncio
from random import Random

from stress.client_pool import run_client_pool
from stress.conversations import ScriptedConversation, create_http_session, verify_record
from stress.mock_model import serve_mock_model
from stress.servers import ForkedGateway, PostgresServer

_KILL_COUNT = 200
_MAX_TURNS_BETWEEN_KILLS = 16
_MAX_KILL_DELAY_SECONDS = 0.02
_FINAL_TURN_COUNT = 100
# The time at which a prefetch ends decides where a fold falls, so with it no two runs would agree.
_DETERMINISTIC_FOLD_SETTINGS = {"prefetch": False}


def run_sqlite_kills(options):
    return asyncio.run(_run_kills(options, database_url=None))


def run_postgres_kills(options):
    with PostgresServer(options.scratch_directory / "postgres") as server:
        return asyncio.run(_run_kills(options, server.url))


async def _run_kills(options, database_url):
    rng = Random(options.seed)
    kill_count = options.scale_count(_KILL_COUNT)
    directory = options.scratch_directory / "killed"
    async with (
        serve_mock_model() as model,
        ForkedGateway(directory, model.url, database_url, **_DETERMINISTIC_FOLD_SETTINGS) as gateway,
        run_client_pool(gateway) as clients,
    ):
        for _ in range(kill_count):
            await clients.wait_for_turns(rng.randint(1, _MAX_TURNS_BETWEEN_KILLS))
            await asyncio.sleep(rng.uniform(0, _MAX_KILL_DELAY_SECONDS))
            gateway.kill_process()
            await gateway.start_process()
        await clients.wait_for_turns(_FINAL_TURN_COUNT)

    error_responses = [failure for failure in clients.failures if failure.status not in (0, 200)]
    assert not error_responses, error_responses[:3]
    counts = verify_record(gateway.database_url, clients.conversations)
    assert counts["folds"], counts
    assert counts["blocks"], counts

    expected_hashes = await _collect_control_hashes(options.scratch_directory / "control", clients.conversations)
    different_turns = sorted(turn for turn, hashes in model.view_hashes.items() if hashes != expected_hashes[turn])
    view_count = len(model.view_hashes)
    assert not different_turns, f"{len(different_turns)} of {view_count} views differ: {different_turns[:20]}"
    return {"kills": kill_count, "requests_cut": len(clients.failures), **counts, "views_compared": view_count}


async def _collect_control_hashes(directory, conversations):
    """Repeat `conversations` without kills, including each one's unfinished turn. Return the view hashes."""
    async with (
        serve_mock_model() as model,
        ForkedGateway(directory, model.url, **_DETERMINISTIC_FOLD_SETTINGS) as gateway,
        create_http_session() as session,
    ):
        for conversation in conversations:
            control = ScriptedConversation(conversation.number)
            for _ in range(len(conversation.completed_turns) + 1):
                failure = await control.send_next_turn(session, gateway.url)
                assert failure is None, failure
    return model.view_hashes
