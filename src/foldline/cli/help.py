"""Removing Python types, such as `<bool>` and `<list[Path]>`, from Typer's help. Typer has no setting for this."""

from typing import Any

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption


def remove_type_labels(command: Any) -> None:
    """Label each option of `command` and its subcommands with its metavar, and each flag and argument with nothing."""
    for parameter in command.get_params(typer.Context(command)):  # includes --help
        if isinstance(parameter, TyperOption):
            parameter.metavar = "" if parameter.is_flag else _get_metavar(parameter)
        elif isinstance(parameter, TyperArgument):
            parameter.metavar = _get_metavar(parameter)
            # An argument's metavar replaces only its name. Its type has a column of its own.
            parameter.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            remove_type_labels(subcommand)


def _get_metavar(parameter: TyperOption | TyperArgument) -> str:
    return parameter.metavar or parameter.name.upper()
