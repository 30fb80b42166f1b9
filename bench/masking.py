"""Measure the recall, findings per MB and speed of the built-in masking rules."""

import argparse
import json
import random
import string
import sysconfig
from collections import Counter
from functools import partial

from bench import heldout_outputs
from bench.corpus import count_megabytes, iter_transcript_strings, read_text_files
from bench.timing import measure_cpu_seconds
from foldline.config import Redaction
from foldline.redact import KnownValues, Masker, MaskInput, Restorer, Scanner
from tests import DATA_DIRECTORY
from tests.support import tool_outputs

KINDS_BY_LABEL = {
    "EMAIL_ADDRESS": "email",
    "CREDIT_CARD": "card",
    "IBAN_CODE": "iban",
    "US_SSN": "ssn",
    "PHONE_NUMBER": "phone",
}
# Only some values with these labels are of the kind, so they count for false findings and not for recall.
BROADER_LABELS_BY_KIND = {"birth_date": "DATE_TIME", "national_id": "US_DRIVER_LICENSE"}
SCANNER = Scanner(Redaction())

# Each is repeated to make a text that starts many matches and completes few.
_ADVERSARIAL_UNITS = (
    *("a", "1", "\\", "a@", "a@b.", "a@b.co ", "sk-", "eyJ", "-eyJaaaaaaaa", "password=", 'password="', "://a:"),
    *("token: ", "+1 ", "4111 ", "\\u0041", "ZFL_", "curl ", "login ", "key ", "phone 1", "AB12", "Bearer a"),
    *("-----BEGIN " + "PRIVATE KEY-----", "-----END " + "PRIVATE KEY-----\n", "key\n", "pass-", "a.", "%40a"),
    *("password=${a}", "password=\x01${a}", "-eyJaaaaaaaa-SK" + "0123abcd" * 4, "SECRET_", "cookie: a="),
    *("4111 1111 1111 1111 ", "+1 222 222 ", "GB82 WEST 1234 ", "password ", "token=a.", "\n", "mysql "),
    *("id,password\n", "data:\n", "secrets:[", '"value":"abcd",', "%3D", "密码a1", "\x1b[0m", "a\0", '"password:\\n'),
    *("INTO user VALUES (", "login('", "$2b$", "mnemonic ", "cGFzc3dvcmQ9YWJjZGVmZ2hp ", "password\t", "://a:b@"),
    *("\\nab:cdefgh1A", "--password=", "owm=a1b2c3d4", "_session=a1b2c3d4", "BUNDLE_A__"),
)
_PASSWORD_TEMPLATES = (
    *("db.password={}\n", "password = {}\n", "DB_PASSWORD={}\n", "API_SECRET={}\n", "db:\n  password: {}\n"),
    *('password = "{}"', "postgres://app:{}@db:5432/shop", "tool --password {} -v", "tool --password={} -v"),
)
_PASSWORD_SYMBOL_SETS = ("", "!@#$%^&*", "!@#$%^&*()-_=+[]{};:,.<>?/", string.punctuation)
_PASSWORD_LENGTHS = (12, 16, 20, 24)
_PASSWORD_COUNT = 5000
_SEED_COUNT = 10
_KNOWN_VALUE_COUNT = 100_000
_ADDED_VALUE_COUNT = 1000
_SHORT_STRING_COUNT = 10_000
_DELTA_CHARACTERS = 4
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # spreads consecutive integers over 64 bits


def measure_recall(data_directory=DATA_DIRECTORY):
    """Return (covered count, total count) of the labelled spans by kind, and the count of findings outside them.

    A span is covered if one finding contains all of it.
    """
    covered_counts = Counter()
    total_counts = Counter()
    unlabelled_count = 0
    for line in (data_directory / "pii" / "synthetic.jsonl").read_text("utf-8").splitlines():
        sample = json.loads(line)
        findings = SCANNER.scan(sample["full_text"])
        spans = [
            (span["start_position"], span["end_position"], KINDS_BY_LABEL[span["entity_type"]])
            for span in sample["spans"]
            if span["entity_type"] in KINDS_BY_LABEL
        ]
        for start, end, kind in spans:
            total_counts[kind] += 1
            if any(finding.start <= start and end <= finding.end for finding in findings):
                covered_counts[kind] += 1
        for finding in findings:
            expected_spans = spans + [
                (span["start_position"], span["end_position"], finding.kind)
                for span in sample["spans"]
                if span["entity_type"] == BROADER_LABELS_BY_KIND.get(finding.kind)
            ]
            if not any(finding.start < end and start < finding.end for start, end, _ in expected_spans):
                unlabelled_count += 1
    return {kind: (covered_counts[kind], total_counts[kind]) for kind in KINDS_BY_LABEL.values()}, unlabelled_count


def measure_scan_seconds(texts):
    return measure_cpu_seconds(partial(SCANNER.scan_batch, texts, [""] * len(texts)))


def repeat_to_length(unit, character_count):
    return unit * (character_count // len(unit))


def create_masker(known_values):
    return Masker(SCANNER, b"bench", known_values)


def print_tool_output_results(name, generate_cases):
    cases = [case for seed in range(_SEED_COUNT) for case in generate_cases(seed)]
    leak_count = sum(
        bool(tool_outputs.list_leaked_secrets(text, secrets, SCANNER.scan(text))) for _, text, secrets in cases
    )
    print(f"{name}: {len(cases) - leak_count} of {len(cases)} without a leak")


def generate_password(rng):
    alphabet = string.ascii_letters + string.digits + rng.choice(_PASSWORD_SYMBOL_SETS)
    return "".join(rng.choices(alphabet, k=rng.choice(_PASSWORD_LENGTHS)))


def print_password_results():
    rng = random.Random(0)
    for template in _PASSWORD_TEMPLATES:
        leak_count = sum(not SCANNER.scan(template.format(generate_password(rng))) for _ in range(_PASSWORD_COUNT))
        print(f"generated passwords sent whole in {template!r}: {leak_count / _PASSWORD_COUNT:.2%}")


def print_corpus_results(name, texts, shows_findings):
    megabytes = count_megabytes(texts)
    if not megabytes:
        return
    matches = [(text, finding) for text in texts for finding in SCANNER.scan(text)]
    inputs = [MaskInput(text) for text in texts]
    scan_speed = megabytes / measure_scan_seconds(texts)
    mask_speed = megabytes / measure_cpu_seconds(partial(create_masker(KnownValues()).mask_texts, inputs))
    kind_counts = Counter(finding.kind for _, finding in matches)
    common_kinds = ", ".join(f"{count} {kind}" for kind, count in kind_counts.most_common(6))
    print(f"{name}: {megabytes:.1f} MB, scan {scan_speed:.0f} MB/s, mask {mask_speed:.0f} MB/s")
    print(f"  {len(matches) / megabytes:.1f} findings per MB: {common_kinds}")
    if shows_findings:
        print_distinct_findings(matches)


def print_distinct_findings(matches):
    value_counts = Counter(text[finding.start : finding.end] for text, finding in matches)
    last_matches = {text[finding.start : finding.end]: (text, finding) for text, finding in matches}
    for value, (text, finding) in last_matches.items():
        prefix = text[max(0, finding.start - 30) : finding.start]
        suffix = text[finding.end : finding.end + 12]
        excerpt = f"{prefix}«{value[:60]}»{suffix}"
        print(f"    {value_counts[value]} {finding.kind} {excerpt!r}")


def print_adversarial_results():
    masker = create_masker(KnownValues())

    def measure_mask_ms(unit, character_count):
        inputs = [MaskInput(repeat_to_length(unit, character_count))]
        return 1000 * measure_cpu_seconds(partial(masker.mask_texts, inputs), repeat_count=1)

    small_ms = {unit: measure_mask_ms(unit, 50_000) for unit in _ADVERSARIAL_UNITS}
    large_ms = {unit: measure_mask_ms(unit, 200_000) for unit in _ADVERSARIAL_UNITS}
    for unit in sorted(large_ms, key=large_ms.get, reverse=True)[:5]:
        print(f"adversarial {unit!r}: {small_ms[unit]:.0f} ms for 50 KB, {large_ms[unit]:.0f} ms for 200 KB")


def print_microbenchmarks():
    known_values = KnownValues()
    for index in range(_KNOWN_VALUE_COUNT):
        known_values.add_value(f"v{index * _HASH_MULTIPLIER % 2**64:x}", "secret")
    masker = create_masker(known_values)

    def add_and_search_values():
        for index in range(_ADDED_VALUE_COUNT):
            known_values.add_value(f"new-value-{index}", "secret")
            masker.find_values("x")

    index_ms = 1000 * measure_cpu_seconds(partial(masker.find_values, "x"), repeat_count=1)
    add_microseconds = 1e6 * measure_cpu_seconds(add_and_search_values, repeat_count=1) / _ADDED_VALUE_COUNT
    print(f"{_KNOWN_VALUE_COUNT:,} known values: {index_ms:.0f} ms to index", end=", ")
    print(f"{add_microseconds:.0f} µs to add one and search")

    short_inputs = [MaskInput(f"item {index}", field_name="text") for index in range(_SHORT_STRING_COUNT)]
    short_ms = 1000 * measure_cpu_seconds(partial(masker.mask_texts, short_inputs))
    print(f"{_SHORT_STRING_COUNT:,} short strings: {short_ms:.1f} ms")

    values = masker.mask_texts([MaskInput("ada@example.com")]).values
    reply = f"The size of the file that {'@'.join(values)} sent is fine. " * 1000
    deltas = [reply[offset : offset + _DELTA_CHARACTERS] for offset in range(0, len(reply), _DELTA_CHARACTERS)]
    stream = Restorer(values).create_stream()
    restore_seconds = measure_cpu_seconds(lambda: list(map(stream.feed_text, deltas)))
    print(f"restoring a stream: {1e6 * restore_seconds / len(deltas):.1f} µs per delta")


def main():
    parser = argparse.ArgumentParser("python -m bench.masking", description=__doc__)
    parser.add_argument("--show", action="store_true", help="print each distinct finding, with its value and context")
    options = parser.parse_args()

    counts_by_kind, unlabelled_count = measure_recall()
    for kind, (covered_count, total_count) in counts_by_kind.items():
        print(f"recall {kind}: {covered_count}/{total_count} = {covered_count / total_count:.2f}")
    print(f"findings outside those labels: {unlabelled_count}")
    print_tool_output_results("tool outputs of the tests", tool_outputs.generate_cases)
    print_tool_output_results("second set of tool outputs", heldout_outputs.generate_cases)
    print_password_results()
    print_corpus_results("transcripts", list(iter_transcript_strings()), options.show)
    print_corpus_results("installed packages", read_text_files(sysconfig.get_path("purelib"), "*.py"), options.show)
    print_corpus_results("system logs", read_text_files("/var/log", "*.log"), options.show)
    print_adversarial_results()
    print_microbenchmarks()


if __name__ == "__main__":
    main()
