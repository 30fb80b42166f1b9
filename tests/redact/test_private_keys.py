import json

import pytest

from tests.support.secrets import check_round_trip, generate_key_lines, list_found_values, list_json_nestings

LINE_PREFIXES = [
    "",
    "{:6}\t",
    "{}→",
    "{}: ",
    "+",
    "-",
    " ",
    "    ",
    "# ",
    "keys/id.pem:{}:",
    "{:6}\t+",
    "2024-01-15 10:30:00 INFO ",
]


@pytest.mark.parametrize("prefix", LINE_PREFIXES)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
@pytest.mark.parametrize("line_range", [slice(None), slice(-1), slice(3, None)], ids=["whole", "no end", "no begin"])
def test_private_key_is_masked_line_by_line(prefix, newline, line_range):
    for byte_count in (600, 580, 579):
        lines = generate_key_lines(byte_count, seed=byte_count)[line_range]
        text = newline.join(prefix.format(line_number) + line for line_number, line in enumerate(lines, 9))
        for encoded in list_json_nestings(text)[:2]:
            assert list_found_values(encoded) == [line for line in lines if line[0] != "-"]
            check_round_trip(encoded)


@pytest.mark.parametrize(
    "format_key",
    [
        lambda lines: " ".join(lines),
        lambda lines: "".join(lines),
        lambda lines: 'PRIVATE_KEY="' + "\\n".join(lines) + '\\n"\nPORT=8080\n',
        lambda lines: " +\n".join(f'  "{line}\\n"' for line in lines),
        lambda lines: json.dumps(lines, indent=1),
        lambda lines: json.dumps(lines),
        lambda lines: json.dumps({"private_key": "\n".join(lines)}).replace("/", "\\/").replace("+", "\\u002B"),
        lambda lines: "\n".join([lines[0], "Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,00FF", "", *lines[1:]]),
        lambda lines: "\n".join([*lines[:5], "... [3 lines truncated] ...", *lines[8:]]),
    ],
)
def test_private_key_is_masked_in_other_layouts(format_key):
    lines = generate_key_lines(580)
    masked = check_round_trip(format_key(lines))
    assert lines[0] in masked
    assert lines[-1] in masked
    substrings = [line[offset : offset + 6] for line in lines[1:-1] for offset in range(len(line) - 5)]
    assert not [substring for substring in substrings if substring in masked]


def test_text_after_truncated_key_is_unchanged():
    assert check_round_trip("\n".join([*generate_key_lines()[:4], "Done", "Now run make"])).endswith(
        "\nDone\nNow run make"
    )


def test_key_markers_in_code_are_unchanged():
    code = f'if line == "{generate_key_lines()[0]}":\n    continue\nreturn "{generate_key_lines()[-1]}"'
    assert check_round_trip(code) == code
