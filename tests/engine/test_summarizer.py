"""A summary model gets a transcript that is masked again, which runs a program's detectors."""

import asyncio

import foldline
from tests.kit import HANDOFF_TEXT, Agent
from tests.support.conversations import run_tool_loop


def is_event_loop_running():
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def test_detectors_never_run_on_event_loop(provider, api):
    calls_on_loop = []

    def detect_nothing(text):
        calls_on_loop.append(is_event_loop_running())
        return []

    config = {"fold": {"budget": 3000, "prefetch": False, "summary_model": "small"}}
    with foldline.http_client(config, detectors=[detect_nothing]) as client:
        run_tool_loop(Agent(api, provider.url, http_client=client), provider, 8)
    assert provider.summaries[0].body["model"] == "small"
    assert HANDOFF_TEXT.strip() in provider.turns[-1].text
    assert set(calls_on_loop) == {False}
