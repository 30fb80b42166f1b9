"""The `foldline` command. Each hook event starts a new process, so nothing is imported before it is needed."""

import sys

lazy from foldline.cli.app import run_app
lazy from foldline.cli.version import print_version
lazy from foldline.hooks.handler import run_hook


def main() -> None:
    arguments = sys.argv[1:]
    # Hooks bypass Typer: it is slow to import, and its exit code for a usage error (2) makes a host block the event.
    if arguments[:1] == ["hook"] and "--help" not in arguments:
        run_hook(arguments[1:])
    elif arguments == ["--version"]:
        print_version()
    else:
        run_app(arguments)
