"""`foldline run`."""

from typing import Annotated

import typer

from foldline.cli.options import BudgetOption, ConfigPathOption
lazy from foldline.launcher.process import exit_like_child
lazy from foldline.launcher.runner import run_command

app = typer.Typer()


@app.command("run", context_settings={"allow_interspersed_args": False})
def run_with_gateway(
    command_line: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="An agent or an SDK program.")],
    config_path: ConfigPathOption = None,
    budget: BudgetOption = None,
) -> None:
    """Run an agent or script through a gateway of its own."""
    exit_like_child(run_command(command_line, config_path, budget))
