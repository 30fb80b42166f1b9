import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from foldline.hosts import settings_files
from tests.kit import DEFAULT_MODEL
from tests.support import fake_executable
from tests.support.fake_launch import SECRET, UNREACHABLE_URL, write_file


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, home_directory, monkeypatch):
    """Provide an empty user directory, a project, the fake executables, and default upstreams that are unreachable."""
    write_file(
        home_directory / "foldline.toml",
        f'[upstream]\nopenai = "{UNREACHABLE_URL}/v1"\nanthropic = "{UNREACHABLE_URL}"\n',
    )
    script = f"#!{sys.executable} -S\n{Path(fake_executable.__file__).read_text()}"
    for name in ("claude", "codex", "opencode", "gemini", "npx", "program"):
        write_file(tmp_path / "bin" / name, script)
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(settings_files, "get_system_directory", lambda **paths: tmp_path / "etc")
    environment = {
        "HOME": str(tmp_path),
        "FOLDLINE_HOME": str(home_directory),
        "PATH": f"{tmp_path}/bin:/usr/bin:/bin",
        "KEY": SECRET,
        "MODEL": DEFAULT_MODEL,
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield


@pytest.fixture(autouse=True)
def restore_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    yield
    for number, handler in handlers.items():
        if handler is not None and signal.getsignal(number) != handler:
            signal.signal(number, handler)
