"""Small random changes to JSON values and to bytes."""

import json
from collections import defaultdict
from typing import NamedTuple

RAW_MARKER_PREFIX = "<raw "

_EDGE_CASE_STRINGS = (
    *("", " ", "\n\n", "\0", "\ud83d", "\udc00x", "é" * 40, "\U0001f600", "\u2028", "\ufeff", '"', "\\", "{", "[]"),
    *("null", "z", "ZFL_", "ZFL_EMAIL_0123456789ab", "zfldomain0", "data:text/plain;base64,@", "data:,", "x" * 3000),
    *("<system-reminder>CLAUDE.md", "<command-name>/compact<", "ZEBRA-7", 'password = "', '{"a":"\\ud83d"}', "1e999"),
    *("prompt is too long: 9 tokens > 0 maximum", "context_length_exceeded", "0000-00-00T99:99:99Z"),
)
_EDGE_CASE_SCALARS = (None, True, False, 0, 1, 2, -1, 0.5, 1e308, 2**31, 2**63, -(2**64), 10**400)
_EDGE_CASE_BYTES = (
    *(b"\xff", b"\xc3", b"\0", b"\xef\xbb\xbf", b"\r", b"\r\n", b"\n", b"\n\n", b'"', b"\\", b"\\u0022", b"\\ud800"),
    *(b",", b":", b"{", b"}", b"[", b"]", b"0", b" ", b"1e999", b"NaN", b"9" * 5000, b"data: ", b"[" * 3000),
)
# JSON that the standard encoder cannot write. The string "<raw N>" stands for entry N until `encode_mutated_json`.
_RAW_VALUES = (
    *(b"1e999", b"-0", b"9" * 5000),
    *(b"[" * depth + b"]" * depth for depth in (190, 600, 5000)),
    *(b'{"content":' * depth + b"0" + b"}" * depth for depth in (190, 450, 900)),
    b'{"text":"a","text":"b"}',
)
_MAX_LEARNED_VALUE_CHARACTERS = 600
_MAX_LEARNED_VALUES_PER_KEY = 300


class Location(NamedTuple):
    """The position of `container[key]` in a JSON value."""

    container: dict | list
    key: str | int
    ancestors: tuple  # the (container, key) pairs from the root down to `container`


def iter_locations(value, ancestors=()):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield Location(value, key, ancestors)
        if isinstance(member, dict | list):
            yield from iter_locations(member, (*ancestors, (value, key)))


def copy_json(value):
    return json.loads(json.dumps(value))


def encode_mutated_json(value):
    encoded = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    if RAW_MARKER_PREFIX.encode() in encoded:
        for index, raw_value in enumerate(_RAW_VALUES):
            encoded = encoded.replace(f'"{RAW_MARKER_PREFIX}{index}>"'.encode(), raw_value)
    return encoded


def corrupt_bytes(rng, content):
    """Return `content` with a few ranges deleted, replaced or inserted."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randint(0, len(content))
        end = rng.choice([start, start, start + 1, start + rng.randrange(40), len(content)])
        copy_offset = rng.randint(0, len(content))
        replacements = [b"", rng.choice(_EDGE_CASE_BYTES), rng.randbytes(1), content[copy_offset : copy_offset + 60]]
        content = content[:start] + rng.choice(replacements) + content[end:]
    return content


class JsonMutator:
    """Learns the keys of `samples` and the values of each key, so that most mutations are plausible."""

    def __init__(self, samples):
        values_by_key = defaultdict(list)
        for container, key, _ in iter_locations(list(samples)):
            if isinstance(key, str):
                encoded = json.dumps(container[key])
                if len(encoded) < _MAX_LEARNED_VALUE_CHARACTERS:
                    values_by_key[key].append(encoded)
        self._values_by_key = {
            key: list(dict.fromkeys(values))[:_MAX_LEARNED_VALUES_PER_KEY] for key, values in values_by_key.items()
        }
        self._keys = list(self._values_by_key)

    def mutate_in_place(self, rng, value):
        """Apply a few mutations to the list or dict `value`."""
        locations = list(iter_locations(value))
        if not locations:
            return
        locations_by_key = defaultdict(list)  # All list elements share the key None.
        for location in locations:
            locations_by_key[location.key if isinstance(location.key, str) else None].append(location)
        for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
            # Half of the mutations choose a key first, so that a rare key is mutated as often as a frequent one.
            candidates = rng.choice(list(locations_by_key.values())) if rng.random() < 0.5 else locations
            container, key, _ = rng.choice(candidates)
            still_exists = key in container if isinstance(container, dict) else key < len(container)
            if still_exists:
                self._mutate_member(rng, container, key, locations)

    def _mutate_member(self, rng, container, key, locations):
        roll = rng.random()  # The thresholds below are cumulative probabilities.
        old_value = container[key]
        if roll < 0.12:
            del container[key]
        elif roll < 0.3 and isinstance(container, list):  # Move or duplicate the element.
            new_index = rng.randrange(len(container))
            container.insert(new_index, container.pop(key) if rng.random() < 0.5 else copy_json(old_value))
        elif roll < 0.3:  # Add a sibling member.
            new_key = rng.choice(self._keys if rng.random() < 0.9 else _EDGE_CASE_STRINGS)
            container[new_key] = self._generate_value(rng, new_key)
        elif roll < 0.45 and isinstance(old_value, str):  # Insert into the string, and perhaps truncate it there.
            offset = rng.randint(0, len(old_value))
            insertion = rng.choice(_EDGE_CASE_STRINGS)
            container[key] = old_value[:offset] + insertion + rng.choice(["", old_value[offset:]])
        elif roll < 0.5:  # Copy a value from elsewhere, which an earlier mutation may have deleted.
            source, source_key, _ = rng.choice(locations)
            source_value = source.get(source_key) if isinstance(source, dict) else source[source_key : source_key + 1]
            container[key] = copy_json(source_value)
        else:
            container[key] = self._generate_value(rng, key)

    def _generate_value(self, rng, key):
        roll = rng.random()
        if roll < 0.45:
            learned_values = self._values_by_key.get(key) or self._values_by_key[rng.choice(self._keys)]
            return json.loads(rng.choice(learned_values))
        if roll < 0.47:
            return f"{RAW_MARKER_PREFIX}{rng.randrange(len(_RAW_VALUES))}>"
        if roll < 0.85:
            return rng.choice(rng.choice([_EDGE_CASE_STRINGS, _EDGE_CASE_SCALARS]))
        nested_key = rng.choice(self._keys)
        return rng.choice(
            [[], {}, [self._generate_value(rng, key)], {nested_key: self._generate_value(rng, nested_key)}]
        )
