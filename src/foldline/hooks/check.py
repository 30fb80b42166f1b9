"""The result of one check of `foldline doctor`."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    """The field names are the keys of `foldline doctor --json`."""

    area: str
    status: Literal["ok", "note", "fault"]
    text: str
    fix: str = ""
