"""The project that a directory belongs to, and the status of its git repository."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_TIMEOUT_SECONDS = 1.5  # for all commands together
_MIN_WAIT_SECONDS = 0.1  # after the deadline, to collect the output of a command that has finished
_GIT_COMMAND = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"]
_STATUS_ARGUMENTS = ["status", "--porcelain", "--branch"]
_LOG_ARGUMENTS = ["log", "-5", "--no-show-signature", "--no-color", "--format=%h %s"]
_UNBORN_BRANCH = re.compile("No commits yet on (.+)")


def find_worktree_root(cwd: str | Path) -> Path | None:
    start_directory = Path(os.path.realpath(cwd))
    for directory in (start_directory, *start_directory.parents):
        if os.path.exists(directory / ".git"):
            return directory
    return None


def identify_project(cwd: str | Path) -> str:
    """Return the path of the repository of `cwd`, which all its worktrees share. Outside a repository, `cwd`."""
    root = find_worktree_root(cwd)
    if root is None:
        return os.path.realpath(cwd)
    with suppress(OSError):  # `.git` is a file only in a linked worktree or a submodule
        git_directory = root / os.fsdecode((root / ".git").read_bytes()).removeprefix("gitdir:").strip()
        common_directory = (git_directory / os.fsdecode((git_directory / "commondir").read_bytes()).strip()).resolve()
        return str(common_directory.parent if common_directory.name == ".git" else common_directory)
    return str(root)


class RepositoryStatus:
    """Starts git on construction, so that it runs while the caller does other work."""

    def __init__(self, cwd: str) -> None:
        self._deadline = time.monotonic() + _TIMEOUT_SECONDS
        self._status_process = _start_git(cwd, _STATUS_ARGUMENTS)
        self._log_process = _start_git(cwd, _LOG_ARGUMENTS)

    def read_lines(self) -> list[str]:
        """Return the branch, the latest commits and the changed files. A command that times out adds nothing."""
        status_lines = self._read_output(self._status_process)
        commit_lines = [f"commit {line}" for line in self._read_output(self._log_process)]
        if not status_lines:
            return commit_lines
        branch_header, *change_lines = status_lines
        branch_line = _UNBORN_BRANCH.sub(r"\1 (no commits yet)", branch_header).replace("##", "branch", 1)
        return [branch_line, *commit_lines, *change_lines]

    def _read_output(self, process: subprocess.Popen[bytes] | None) -> list[str]:
        if process is None:
            return []
        try:
            output, _ = process.communicate(timeout=max(self._deadline - time.monotonic(), _MIN_WAIT_SECONDS))
        except subprocess.TimeoutExpired:
            process.kill()
            return []
        return [line.decode(errors="replace") for line in output.splitlines()]


def _start_git(cwd: str, arguments: list[str]) -> subprocess.Popen[bytes] | None:
    if find_worktree_root(cwd) is None:
        return None
    try:
        return subprocess.Popen(
            _GIT_COMMAND + arguments,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError:  # git is not installed, or `cwd` no longer exists
        return None
