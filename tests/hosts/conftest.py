import pytest

from tests.support.transcript_rows import encode_rows


@pytest.fixture
def write_log(tmp_path):
    """A function that writes bytes, or rows as JSON Lines, to a file and returns its path."""

    def write_file(content, name="log.jsonl"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else encode_rows(content))
        return path

    return write_file
