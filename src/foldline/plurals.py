"""Counts in messages for the user."""


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, whose plural ends in `s`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
