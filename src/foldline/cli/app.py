"""The Typer application. Only the module of the command that runs is imported."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from foldline.cli.help import remove_type_labels
from foldline.cli.version import print_version
from foldline.errors import FoldlineError

# Each module has a `typer.Typer` named `app` with these commands. Help lists them in this order.
COMMANDS_BY_MODULE = {
    "serve": ("serve",),
    "run": ("run",),
    "replay": ("replay",),
    "scan": ("scan",),
    "report": ("report",),
    "allow": ("allow",),
    "conversations": ("history", "show", "unblock"),
    "transfer": ("export", "import"),
    "deletion": ("delete", "prune"),
    "rotation": ("rotate-secret",),
    "hook": ("hook", "rebuild", "pin", "unpin", "pins"),
    "setup": ("setup", "unsetup", "doctor", "gateway", "route"),
    "mcp": ("mcp",),
    "inspect": ("inspect",),
    "keys": ("keys",),
    "audit": ("audit",),
}

# These keep Python's default, because a server's collections must be short.
_SERVER_COMMANDS = ("serve", "run", "gateway", "route", "mcp", "inspect")
_GC_THRESHOLD_OBJECTS = 200_000

_VersionOption = Annotated[
    bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version and exit.")
]


def run_app(arguments: list[str]) -> None:
    """Run the command that `arguments` name, and exit. An expected error is printed without a traceback."""
    command_name = arguments[0] if arguments else None
    if command_name not in _SERVER_COMMANDS:
        # Collecting garbage during the imports and at exit would take a quarter of a short command's time.
        gc.set_threshold(_GC_THRESHOLD_OBJECTS)
        atexit.register(gc.freeze)
    command = typer.main.get_command(create_app(command_name))
    remove_type_labels(command)
    try:
        command.main(arguments, prog_name="foldline")
    except (FoldlineError, OSError) as error:
        sys.exit(f"foldline: {error}")


def create_app(command_name: str | None = None) -> typer.Typer:
    """Create the application with the module of `command_name`, or with all modules if no module has that command."""
    app = typer.Typer(no_args_is_help=True, add_completion=False)
    app.callback()(_declare_global_options)
    module_names = [name for name, command_names in COMMANDS_BY_MODULE.items() if command_name in command_names]
    for module_name in module_names or COMMANDS_BY_MODULE:
        app.add_typer(import_module(f"foldline.cli.{module_name}").app)
    return app


def _declare_global_options(version: _VersionOption = False) -> None:
    """Keep an agent's history whole; send the model a masked, screened and compact view."""
