"""Finding in a request the identifiers and edit targets that the tool calls of its reply use."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from foldline.fold.identifiers import extract_identifiers, split_identifier
from foldline.fold.tool_calls import iter_strings, parse_invocations
from foldline.view.items import Item
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json, filter_objects, get_string, omit_keys
from foldline.wire.parts import Part

_LINE_NUMBER = re.compile(r"^ *\d+[→\t]", re.MULTILINE)
_EDIT_TARGET_KEYS = ("old_string", "oldString", "old_str")


class TextIndex:
    """The text and the identifiers of each item. `restore_text` replaces placeholders by their values."""

    def __init__(self, api: ApiAdapter, restore_text: Callable[[str], str] = str) -> None:
        self._api = api
        self._restore_text = restore_text
        self._texts_by_key: dict[str, str] = {}
        self._identifiers_by_key: dict[str, frozenset[str]] = {}

    def find_missing_identifiers(self, items: Sequence[Item], identifiers: Iterable[str]) -> set[str]:
        missing = set(identifiers)
        for item in reversed(items):
            if not missing:
                break
            # The intersection iterates over the smaller set, whereas a plain difference would iterate over the item's.
            missing -= missing & self._get_identifiers(item)
        return missing

    def contains_text(self, items: Sequence[Item], text: str) -> bool:
        return any(text in self._get_text(item) for item in reversed(items))

    def _get_text(self, item: Item) -> str:
        if item.key not in self._texts_by_key:
            text = "\n".join(map(_get_part_text, self._api.parse_parts(item.decode())))
            self._texts_by_key[item.key] = _LINE_NUMBER.sub("", self._restore_text(text))
        return self._texts_by_key[item.key]

    def _get_identifiers(self, item: Item) -> frozenset[str]:
        if item.key not in self._identifiers_by_key:
            identifiers = extract_identifiers(self._get_text(item))
            self._identifiers_by_key[item.key] = frozenset(chain(identifiers, *map(split_identifier, identifiers)))
        return self._identifiers_by_key[item.key]


def list_calls(api: ApiAdapter, reply_items: Iterable[Json]) -> list[Part]:
    return [part for item in reply_items for part in api.parse_parts(item) if part.kind == "call"]


def extract_call_identifiers(calls: Iterable[Part]) -> list[str]:
    """Return the identifiers in `calls`, once for each call that uses them. The value of a timeout is not one."""
    call_arguments = (
        [omit_keys(invocation.arguments, "timeout") for invocation in parse_invocations(call)] for call in calls
    )
    texts = ("\n".join(iter_strings(arguments)) for arguments in call_arguments)
    return [identifier for text in texts for identifier in extract_identifiers(text)]


def extract_edit_targets(calls: Iterable[Part]) -> list[str]:
    """Return the texts that `calls` replace in files."""
    all_arguments = [invocation.arguments for call in calls for invocation in parse_invocations(call)]
    edits = [edit for arguments in all_arguments for edit in (arguments, *filter_objects(arguments.get("edits")))]
    return [target for edit in edits for key in _EDIT_TARGET_KEYS if (target := get_string(edit, key))]


def _get_part_text(part: Part) -> str:
    """For a call, return the decoded argument values, so that JSON keys and escapes yield no identifiers."""
    if part.kind != "call":
        return part.text
    return "\n".join(iter_strings([invocation.arguments for invocation in parse_invocations(part)]))
