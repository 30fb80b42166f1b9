"""Exit codes, signals and the terminal under `foldline run`."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from foldline.launcher.runner import run_command
from tests.support.fake_launch import RUN_COMMAND

# Waits for SIGINT, then sends a request. Exits with 9 only if that succeeds and no second SIGINT has arrived.
INTERRUPTED_SCRIPT = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", os.isatty(0) and os.isatty(1), flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(os.system("program") or (signal.SIGINT in signal.sigpending()) or 9)
"""


def test_child_exit_code_is_returned(capsys):
    assert run_command(["sh", "-c", "exit 7"], None, None) == 7
    assert "no conversation came through" in capsys.readouterr().err


def test_missing_command_returns_127():
    assert run_command(["no-such-program"], None, None) == 127


@pytest.mark.parametrize(("trap", "expected_exit_code"), [("trap 'exit 5' TERM", 5), (":", -signal.SIGTERM)])
def test_signal_is_forwarded_to_child(trap, expected_exit_code):
    script = f"{trap}; echo ready; for _ in $(seq 800); do sleep 0.05; done"
    with subprocess.Popen([*RUN_COMMAND, "--", "sh", "-c", script], stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"ready\n"
        # The kernel may deliver a signal to any thread. Linux prefers the one whose id is given, so pick a gateway's.
        thread_ids = [int(task.name) for task in Path(f"/proc/{launcher.pid}/task").glob("*")]
        os.kill(max(thread_ids, default=launcher.pid), signal.SIGTERM)
        assert launcher.wait(30) == expected_exit_code


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_ctrl_c_signals_child_once_and_gateway_survives(provider):
    os.environ["OPENAI_BASE_URL"] = f"{provider.url}/v1"
    pid, terminal_descriptor = pty.fork()
    if pid == 0:
        os.execv(sys.executable, [*RUN_COMMAND, "--", sys.executable, "-c", INTERRUPTED_SCRIPT])
    with open(terminal_descriptor, "r+b", buffering=0) as terminal:
        assert terminal.readline() == b"ready True\r\n"
        terminal.write(b"\x03")
        assert b"1 request" in terminal.readline()
        _, status = os.waitpid(pid, 0)
        assert os.waitstatus_to_exitcode(status) == 9
