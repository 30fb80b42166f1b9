"""`foldline --version`."""

import sys
lazy from importlib import metadata


def print_version(is_requested: bool = True) -> None:
    """Print the version and exit. As a Typer callback, it is called with False when the option is absent."""
    if is_requested:
        print("foldline", metadata.version("foldline"))
        sys.exit(0)
