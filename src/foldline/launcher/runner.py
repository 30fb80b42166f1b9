"""Running a command with its model requests routed through gateways."""

import logging
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from foldline.config import load, replace_fold_budget
from foldline.engine.tracing import export_spans_from_environment
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.launch import Launch, adopt_proxy_variables
from foldline.launcher import nesting, process, sdk_routing
from foldline.launcher.aws_clients import reject_other_signer
from foldline.launcher.command_line import parse_command_line
from foldline.launcher.gateways import GatewayPool
from foldline.launcher.google_cloud_client import reject_unknown_workspace
from foldline.launcher.summary import RunSummary
from foldline.paths import get_home_directory
from foldline.store import Store

# The exit codes that a shell uses.
_NOT_EXECUTABLE_EXIT_CODE = 126
_NOT_FOUND_EXIT_CODE = 127


def run_command(command_line: list[str], config_path: Path | None, budget: int | None) -> int:
    """Return the command's exit code, or the negated number of the signal that terminated it."""
    environment = dict(os.environ)
    outer_config_path = nesting.undo_outer_routing(environment)
    config_path = config_path.absolute() if config_path else outer_config_path
    config = replace_fold_budget(load(config_path), budget)

    command = parse_command_line(command_line, environment)
    executable = process.find_executable(command.program[0], environment)
    if executable is None:
        return _report_missing_executable(command.program[0])

    summary = RunSummary(config)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=nesting.RUN_DIRECTORY_PREFIX)))
        store = stack.enter_context(closing(Store.open(config)))
        # The child owns the terminal until it exits, so warnings are collected and printed afterwards.
        logging.getLogger().addHandler(summary)
        stack.callback(logging.getLogger().removeHandler, summary)
        stack.enter_context(export_spans_from_environment())
        # A host's cloud account comes from its settings, whereas a program may choose one in its code.
        middlewares = [] if command.host else [reject_other_signer, reject_unknown_workspace]
        launch = Launch(
            program=[executable, *command.program[1:]],
            arguments=command.arguments,
            environment=environment | {"FOLDLINE_HOME": str(get_home_directory().absolute())},
            config=config,
            config_path=config_path,
            temporary_directory=directory,
            gateways=GatewayPool(config, config_path, budget, store, summary.add_report, stack, middlewares),
        )
        _route_requests(launch, command.host)
        nesting.prepare_inner_runs(launch, environment, command.host, budget)
        for note in launch.notes:
            _print_message(note)
        exit_code = process.run_child([*launch.program, *launch.arguments], launch.environment)
        has_inner_run = nesting.has_inner_run(directory)
        summary.find_exposed_credentials(store)

    # The requests may have passed an inner run or a `foldline serve`, so an empty summary would only mislead.
    if summary.reports or not (has_inner_run or launch.served_origins):
        for line in summary.format_lines():
            _print_message(line)
    return exit_code


def _route_requests(launch: Launch, host: HostAdapter | None) -> None:
    adopt_proxy_variables(launch.environment)
    if host:
        host.configure_launch(launch)
        _print_message(f"{host.command.name} goes through a gateway to {launch.describe_upstreams()}")
    else:
        sdk_routing.configure_sdk_program(launch)
    os.environ.update(launch.gateway_variables)
    sdk_routing.set_sdk_variables(launch)
    launch.environment |= launch.host_variables


def _report_missing_executable(name: str) -> int:
    _print_message(f"{name}: command not found, or not executable")
    is_existing_path = os.sep in name and os.path.exists(name)
    return _NOT_EXECUTABLE_EXIT_CODE if is_existing_path else _NOT_FOUND_EXIT_CODE


def _print_message(message: str) -> None:
    try:
        print(f"foldline: {message}", file=sys.stderr, flush=True)
    except OSError:  # the terminal has closed; a failed flush at exit would replace the child's exit code
        sys.stderr = None
