"""`foldline pin`, `unpin` and `pins`."""

import pytest

from tests.support.fake_host import FakeClaudeCode, run_git


def list_pin_texts(run_cli):
    return [pin["text"] for pin in run_cli("pins", "--json").parse_json()]


def test_pins_apply_to_repository_or_user(project_directory, run_cli, monkeypatch):
    run_git(project_directory, "init")
    run_git(project_directory, "commit", "--allow-empty", "-m", "Start")
    run_git(project_directory, "worktree", "add", "../tree")
    (project_directory.parent / "other").mkdir()
    (project_directory / "src").mkdir()
    monkeypatch.chdir(project_directory / "src")
    for arguments in (["Use tabs."], ["Use", "tabs."], ["--user", "Be brief."], ["Use make."]):
        assert run_cli("pin", *arguments).exit_code == 0

    assert list_pin_texts(run_cli) == ["Be brief.", "Use tabs.", "Use make."]
    for directory_name, expected_count in (("project", 1), ("tree", 1), ("other", 0)):
        output = FakeClaudeCode(project_directory.parent / directory_name).run_hook(source="resume")
        assert output.count("Use tabs.") == expected_count
        assert output.count("Be brief.") == 1


def test_unpin_takes_id_or_unique_substring(run_cli):
    for arguments in (["Use tabs."], ["--user", "Be brief."], ["Use make."]):
        run_cli("pin", *arguments)
    assert "several pins match" in run_cli("unpin", "Use").stderr
    assert "no pin" in run_cli("unpin", "").stderr
    assert "no pin" in run_cli("unpin", "--user", "tabs").stderr
    assert "no pin" in run_cli("unpin", "--project", "brief").stderr
    assert run_cli("unpin", "tabs").exit_code == 0
    first_id = run_cli("pins").stdout.split()[0]
    assert run_cli("unpin", first_id).exit_code == 0
    assert list_pin_texts(run_cli) == ["Use make."]


@pytest.mark.parametrize(("word", "expected_error"), [(" ", "needs some text"), ("word ", "too long")])
def test_blank_or_oversized_pin_is_rejected(run_cli, word, expected_error):
    assert expected_error in run_cli("pin", word * 2000).stderr


def test_unreadable_pin_file_is_named(run_cli, home_directory):
    run_cli("pin", "Mind the gap.")
    (home_directory / "pins" / "directory.pin").mkdir()
    result = run_cli("unpin", "gap")
    assert result.exit_code == 1
    assert "directory.pin" in result.stderr
