"""Inspecting a host's command-line arguments without knowing all of its options."""

from collections.abc import Collection
from typing import NamedTuple

from foldline.hosts.launch import UnroutableError


class OptionUse(NamedTuple):
    span: slice  # of the arguments that hold the option and its value
    value: str


def list_option_arguments(arguments: list[str]) -> list[str]:
    """Return the arguments before `--`."""
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def find_option_uses(arguments: list[str], *names: str) -> list[OptionUse]:
    """Find the option with any of `names` in the forms `--name V`, `--name=V`, `-n V` and `-nV`."""
    option_arguments = list_option_arguments(arguments)
    uses = []
    for index, argument in enumerate(option_arguments):
        for name in names:
            is_short_option = not name.startswith("--")
            if argument == name:
                if index + 1 < len(option_arguments):
                    uses.append(OptionUse(slice(index, index + 2), option_arguments[index + 1]))
            elif argument.startswith(name if is_short_option else f"{name}="):
                uses.append(OptionUse(slice(index, index + 1), argument.removeprefix(name).removeprefix("=")))
    return uses


def get_option_value(arguments: list[str], *names: str) -> str | None:
    """Return the value of the last use of the option with any of `names`."""
    uses = find_option_uses(arguments, *names)
    return uses[-1].value if uses else None


def reject_remote_modes(
    command_name: str, arguments: list[str], *, flags: Collection[str], subcommands: Collection[str]
) -> None:
    """Raise `UnroutableError` if `arguments` have one of the `flags` or start with one of the `subcommands`."""
    option_names = [argument.partition("=")[0] for argument in list_option_arguments(arguments)]
    modes = [name for name in option_names if name in flags]
    if arguments and arguments[0] in subcommands:
        modes.append(arguments[0])
    if modes:
        raise UnroutableError(f"`{command_name} {modes[0]}` runs the session outside this process", "leave that out")
