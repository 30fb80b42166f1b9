"""Claude Code's hooks."""

import os
from typing import override

from foldline.hosts.claude_code.locations import SUBAGENT_FILE_PREFIX, USER_DIRECTORY
from foldline.hosts.command_hooks import CommandHookFormat


class ClaudeCodeHookFormat(CommandHookFormat):
    @override
    def locate_subagent_transcript(self, path: str, agent_id: str) -> str:
        """A subagent's event has the `path` of the main agent's transcript."""
        file_name = f"{SUBAGENT_FILE_PREFIX}{os.path.basename(agent_id)}.jsonl"
        return os.path.join(path.removesuffix(".jsonl"), "subagents", file_name)


HOOK_FORMAT = ClaudeCodeHookFormat(USER_DIRECTORY, "settings.json")
