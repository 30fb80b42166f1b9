"""The entry point of `python -m foldline`."""

from foldline.cli import main

main()
