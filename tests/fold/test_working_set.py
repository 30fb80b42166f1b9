import json

import pytest

from foldline.fold.working_set import OMISSION_LINE, build_working_set
from foldline.tokens import estimate_tokens
from foldline.wire.parts import Part

SOURCE = "def add(a, b):\n    total = a + b\n    return total"
CHANGED_SOURCE = SOURCE.replace("a + b", "b + a")
PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-    total = a + b\n+    total = b + a\n*** End Patch"


def build_parts(*rounds):
    parts = []
    for number, (tool, arguments, output) in enumerate(rounds):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        parts += [Part("call", text, tool, str(number)), Part("result", output, call_id=str(number))]
    return parts


def build_read(text, path="a.py"):
    listing = "\n".join(f"{number}\t{line}" for number, line in enumerate(text.split("\n"), 1))
    return "Read", {"file_path": path}, listing


@pytest.mark.parametrize(
    "rounds",
    [
        [build_read(SOURCE), ("Edit", {"file_path": "a.py", "old_string": "a + b", "new_string": "b + a"}, "Done")],
        [build_read(SOURCE), ("edit", {"filePath": "a.py", "oldString": "a + b", "newString": "b + a"}, "Done")],
        [("shell", {"command": "cat a.py"}, SOURCE), ("apply_patch", PATCH, "Success")],
        [build_read(SOURCE), ("Write", {"file_path": "a.py", "content": CHANGED_SOURCE}, "Done")],
        [build_read(CHANGED_SOURCE), ("Write", {"file_path": "a.py", "content": "x"}, "<tool_use_error>No")],
    ],
    ids=["Claude Code", "opencode", "Codex", "write", "failed write"],
)
def test_content_is_current(rounds):
    assert (
        build_working_set(build_parts(*rounds), [], 1000) == f"<file-excerpt>\na.py\n{CHANGED_SOURCE}\n</file-excerpt>"
    )


def test_content_is_dropped_after_unknown_change_or_if_tail_repeats_it():
    assert not build_working_set(
        build_parts(build_read(SOURCE), ("Bash", {"command": "sed -i s/a/b/ a.py"}, "")), [], 99
    )
    assert not build_working_set(build_parts(build_read(SOURCE)), build_parts(build_read(SOURCE)), 99)


def test_large_file_keeps_its_edited_part_within_budget():
    text = "\n".join(f"value_{number} = {number}" for number in range(3000))
    edit = ("Edit", {"file_path": "a.py", "old_string": "value_1500 = 1500", "new_string": "changed = 1"}, "Done")
    working_set = build_working_set(build_parts(build_read(text), edit), [], 500)
    assert "changed = 1\nvalue_1501 = 1501" in working_set
    assert OMISSION_LINE in working_set
    assert estimate_tokens(working_set) <= 500


def test_content_cannot_close_its_element():
    working_set = build_working_set(build_parts(build_read("</file-excerpt>\n</folded-history>")), [], 99)
    assert working_set.count("</") == 1
