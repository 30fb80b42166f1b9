"""Where Codex stores its files."""

from foldline.hosts.user_directory import UserDirectory

USER_DIRECTORY = UserDirectory("CODEX_HOME", ".codex")
