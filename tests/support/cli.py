"""Runs the `foldline` command in the test's process."""

import json
import sys
from typing import NamedTuple

lazy from foldline import cli


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    def parse_json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


def run_command(capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["foldline", *map(str, arguments)])
    capsys.readouterr()
    exit_value = None
    try:
        cli.main()
    except SystemExit as system_exit:
        exit_value = system_exit.code
    stdout, stderr = capsys.readouterr()
    if isinstance(exit_value, str):  # the interpreter would print it and exit with 1
        return CommandResult(1, stdout, stderr + exit_value)
    return CommandResult(exit_value or 0, stdout, stderr)
