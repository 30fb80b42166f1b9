"""The help of every command, and `--version`."""

import re
import subprocess
import sys
from importlib import import_module, metadata

import pytest
import typer

from foldline.cli.app import COMMANDS_BY_MODULE, create_app


def iter_commands(command, words=()):
    """Yield the words that select `command` and each of its subcommands, with that command."""
    yield words, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, (*words, name))


COMMANDS = dict(iter_commands(typer.main.get_command(create_app())))


def get_help_text(run_cli, words):
    result = run_cli(*words, "--help")
    assert result.exit_code == 0
    return result.stdout


def normalize_text(text):
    """Remove styles, panel borders and line wrapping."""
    return " ".join(re.sub(r"\x1b\[[\d;]*m|[│`]", "", text).split())


@pytest.fixture(autouse=True)
def set_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(("foldline", *words)))
def test_help_is_complete_and_shows_no_python_type(run_cli, words):
    help_text = get_help_text(run_cli, words)
    assert not re.findall(r"<[\w\[\]|, ]+>", help_text)
    assert not re.findall(r"…|[a-z] ?\.\.\.", help_text)
    command = COMMANDS[words]
    for described_command in (command, *getattr(command, "commands", {}).values()):
        summary = described_command.help.partition("\n\n")[0]
        assert normalize_text(summary) in normalize_text(help_text)


def test_help_names_option_values_and_arguments(run_cli):
    help_text = normalize_text(get_help_text(run_cli, ["export"]))
    assert "Usage: foldline export [OPTIONS] [ID]" in help_text
    assert "--config FILE" in help_text
    assert "--help Show this message" in help_text


def test_help_lists_version_option(run_cli):
    assert "--version Show the version" in normalize_text(get_help_text(run_cli, []))


@pytest.mark.parametrize("arguments", [["--version"], ["--version", "history"]])
def test_version_is_printed(run_cli, arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0
    assert result.stdout == f"foldline {metadata.version('foldline')}\n"


@pytest.mark.parametrize("module_name", COMMANDS_BY_MODULE)
def test_module_has_exactly_its_listed_commands(module_name):
    app = import_module(f"foldline.cli.{module_name}").app
    declared_names = [entry.name for entry in (*app.registered_commands, *app.registered_groups)]
    assert tuple(declared_names) == COMMANDS_BY_MODULE[module_name]


def test_help_imports_no_server_or_database_library():
    source = "import sys; from foldline.cli.app import create_app; import typer; typer.main.get_command(create_app())"
    source += "; print(*{'aiohttp', 'httpx2', 'mcp', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "\n"
