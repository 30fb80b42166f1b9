"""Running the child process with the same signals, job control and exit status as if the shell had started it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from foldline.errors import FoldlineError

_POLL_INTERVAL_SECONDS = 0.05
_KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT", "SIGTSTP")
_FORWARDED_SIGNALS = (*_KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SIGNAL_EXIT_CODE_BASE = 128


def find_executable(name: str, environment: Mapping[str, str]) -> str | None:
    return shutil.which(name, path=environment.get("PATH"))


def run_child(command: list[str], environment: dict[str, str]) -> int:
    """Run `command` and forward signals to it. Return its exit code, or the negated signal that terminated it."""
    child: subprocess.Popen[bytes] | None = None
    pending_signals: list[int] = []

    def forward_signal(signal_number: int, frame: FrameType | None) -> None:
        if child is None:
            pending_signals.append(signal_number)
            return
        # The terminal has already sent a keyboard signal to the child, and a second Ctrl-C would quit a host.
        is_from_keyboard = signal.Signals(signal_number).name in _KEYBOARD_SIGNALS and _is_in_foreground()
        if child.returncode is None and not is_from_keyboard:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal_number)

    for name in _FORWARDED_SIGNALS:
        signal_number = getattr(signal, name, None)  # Windows lacks most of them
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, forward_signal)
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise FoldlineError(f"{command[0]} cannot be started: {error.strerror}") from None
    for signal_number in pending_signals:
        child.send_signal(signal_number)
    return _wait_for_exit(child)


def exit_like_child(exit_code: int) -> NoReturn:
    """Exit with a result of `run_child`. A shell breaks out of a loop only if SIGINT really terminated the command."""
    if exit_code >= 0:
        sys.exit(exit_code)
    signal_number = -exit_code
    if signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
    sys.exit(_SIGNAL_EXIT_CODE_BASE + signal_number)


def _wait_for_exit(child: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return child.wait()
    # A signal may be delivered to a gateway's thread, and would not interrupt a blocking wait in this one.
    while child.returncode is None:
        changed_pid, status = os.waitpid(child.pid, os.WUNTRACED | os.WNOHANG)
        if not changed_pid:
            time.sleep(_POLL_INTERVAL_SECONDS)
        elif not os.WIFSTOPPED(status):
            child.returncode = os.waitstatus_to_exitcode(status)
        elif _is_in_foreground():
            # A host suspends itself on Ctrl-Z, but the shell watches only this process. Stop too, then resume both.
            signal.raise_signal(signal.SIGSTOP)
            os.kill(child.pid, signal.SIGCONT)
    return child.returncode


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
