"""Where Claude Code stores its files."""

from foldline.hosts.user_directory import UserDirectory

USER_DIRECTORY = UserDirectory("CLAUDE_CONFIG_DIR", ".claude")
STATE_DIRECTORY = UserDirectory("CLAUDE_CONFIG_DIR", "")  # holds .claude.json
SUBAGENT_FILE_PREFIX = "agent-"
