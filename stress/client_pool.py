"""Concurrent clients that each run one conversation after another, and retry a failed turn."""

import asyncio
import itertools
from contextlib import asynccontextmanager

from stress.conversations import ScriptedConversation, create_http_session

_MAX_ATTEMPT_COUNT = 500  # per turn
_RETRY_DELAY_SECONDS = 0.02
_PROGRESS_TIMEOUT_SECONDS = 120


class ClientPool:
    def __init__(self, gateway, keeps_conversations):
        self.conversations = []
        self.completed_count = 0
        self.failures = []
        self._gateway = gateway
        self._keeps_conversations = keeps_conversations
        self._conversation_numbers = itertools.count()
        self._progress_event = asyncio.Event()

    async def run_client(self, session):
        for conversation in map(ScriptedConversation, self._conversation_numbers):
            if self._keeps_conversations:
                self.conversations.append(conversation)
            while not conversation.is_finished:
                await self._complete_turn(session, conversation)

    async def _complete_turn(self, session, conversation):
        for _ in range(_MAX_ATTEMPT_COUNT):
            await self._gateway.ready_event.wait()
            failure = await conversation.send_next_turn(session, self._gateway.url)
            self._progress_event.set()
            if failure is None:
                self.completed_count += 1
                return
            self.failures.append(failure)
            await asyncio.sleep(_RETRY_DELAY_SECONDS)
        raise AssertionError(f"a turn failed {_MAX_ATTEMPT_COUNT} times: {failure}")

    async def wait_until(self, condition):
        """Evaluate `condition` after each attempt of any client, until it is true."""
        while not condition():
            self._progress_event.clear()
            await asyncio.wait_for(self._progress_event.wait(), _PROGRESS_TIMEOUT_SECONDS)

    async def wait_for_turns(self, turn_count):
        """Wait until `turn_count` more turns have completed."""
        expected_count = self.completed_count + turn_count
        await self.wait_until(lambda: self.completed_count >= expected_count)

    async def wait_for_failures(self, failure_count):
        """Wait until `failure_count` more attempts have failed."""
        expected_count = len(self.failures) + failure_count
        await self.wait_until(lambda: len(self.failures) >= expected_count)


@asynccontextmanager
async def run_client_pool(gateway, client_count=8, keeps_conversations=True):
    pool = ClientPool(gateway, keeps_conversations)
    async with create_http_session() as session, asyncio.TaskGroup() as group:
        tasks = [group.create_task(pool.run_client(session)) for _ in range(client_count)]
        yield pool
        for task in tasks:
            task.cancel()
