"""Codex's hooks."""

from typing import override

from foldline.errors import FoldlineError
from foldline.hosts.codex.locations import USER_DIRECTORY
from foldline.hosts.command_hooks import CommandHookFormat
lazy from foldline.text_files import read_text_file


class CodexHookFormat(CommandHookFormat):
    trust_instructions = (
        "Codex skips a new or changed hook until you trust it: start Codex and approve it under /hooks."
    )

    @override
    def has_trusted_hooks(self) -> bool:
        try:
            return "trusted_hash" in read_text_file(USER_DIRECTORY.get_path() / "config.toml")
        except FoldlineError:
            return False


HOOK_FORMAT = CodexHookFormat(USER_DIRECTORY, "hooks.json")
