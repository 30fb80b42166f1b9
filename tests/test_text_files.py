"""Reading user-supplied text."""

import pytest

from foldline.errors import FoldlineError
from foldline.text_files import decode_text, read_text_file


def test_bom_is_removed_and_line_endings_are_optional(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    assert read_text_file(path) == "a\nb\n"
    assert read_text_file(path, keep_line_endings=True) == "a\r\nb\r\n"
    assert decode_text(path.read_bytes()) == "a\r\nb\r\n"


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(FoldlineError, match=r"absent\.txt: No such file"):
        read_text_file(tmp_path / "absent.txt")


def test_invalid_utf8_error_names_source_and_line(tmp_path):
    path = tmp_path / "latin1.txt"
    path.write_bytes(b"a\ncaf\xe9\n")
    with pytest.raises(FoldlineError, match=r"latin1\.txt: line 2 is not valid UTF-8"):
        read_text_file(path)
    with pytest.raises(FoldlineError, match="standard input: line 2"):
        decode_text(path.read_bytes())
    assert read_text_file(path, errors="replace") == "a\ncaf\ufffd\n"
