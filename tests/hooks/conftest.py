import pytest

from foldline.hooks import import_job
from foldline.hosts.registry import list_hook_hosts
from tests.support.fake_host import FakeClaudeCode, create_fake_host


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    """An empty working directory, isolated from the user's host settings."""
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(autouse=True)
def disable_background_import(monkeypatch):
    """Keep commands that run in this process from starting an importer that would outlive the test."""
    monkeypatch.setattr(import_job, "start_import", lambda source, config_path: None)


@pytest.fixture(params=[host.adapter.name for host in list_hook_hosts()])
def host(request, project_directory):
    return create_fake_host(request.param, project_directory)


@pytest.fixture
def claude_code(project_directory):
    return FakeClaudeCode(project_directory)
