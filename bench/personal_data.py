"""Measure the detection of personal data on labelled texts.

Usage: python -m bench.personal_data FILE [--errors] [--model NAME] [--presidio]

FILE is one of `bench/support_texts`, or presidio-research's synthetic texts in JSON lines. The rules were tuned on
`tuning.txt` and on the even lines of the latter, whose odd lines are measured.

The support texts are model-written and model-labelled. They are separated by `====` and mark a value as `«KIND|VALUE»`.

`--presidio` measures Presidio instead. It needs presidio-analyzer and en_core_web_lg, and does not need Foldline. Run
it without a network, since its email recogniser otherwise downloads the public suffix list.
"""

import argparse
import json
import re
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

lazy from presidio_analyzer import AnalyzerEngine

lazy from foldline.config import Redaction
lazy from foldline.redact import KnownValues, Masker, MaskInput, Scanner

KINDS_BY_PRESIDIO_LABEL = {
    "PERSON": "person",
    "STREET_ADDRESS": "address",
    "LOCATION": "address",
    "PHONE_NUMBER": "phone",
}
MARKER = re.compile(r"«(\w+)\|([^»]*)»")


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


class LabelledText(NamedTuple):
    text: str
    labels: list[Finding]


def read_presidio_texts(path):
    for row in map(json.loads, path.read_text().splitlines()[1::2]):
        labels = [
            Finding(span["start_position"], span["end_position"], kind)
            for span in row["spans"]
            if (kind := KINDS_BY_PRESIDIO_LABEL.get(span["entity_type"]))
        ]
        yield LabelledText(row["full_text"], labels)


def read_support_texts(path):
    for template in path.read_text().rstrip().split("\n====\n"):
        labels = []
        for match in MARKER.finditer(template):
            start = len(MARKER.sub(r"\2", template[: match.start()]))
            labels.append(Finding(start, start + len(match[2]), match[1]))
        yield LabelledText(MARKER.sub(r"\2", template), labels)


def find_masked_spans(scanner, text):
    """Return what a request with only `text` would have masked."""
    result = Masker(scanner, b"", KnownValues()).mask_texts([MaskInput(text, is_json=text.startswith("{"))])
    return [Finding(edit.start, edit.end, edit.kind) for edit in result.edits[0]]


def find_presidio_spans(analyzer, text):
    results = analyzer.analyze(text, language="en")
    return [Finding(span.start, span.end, KINDS_BY_PRESIDIO_LABEL.get(span.entity_type, "other")) for span in results]


def create_detector(arguments):
    if arguments.presidio:
        return partial(find_presidio_spans, AnalyzerEngine())
    config = Redaction(entities=("person", "address", "ip"), person_model=arguments.model or Redaction().person_model)
    return partial(find_masked_spans, Scanner(config))


def list_alphanumeric_offsets(text, span):
    return {offset for offset in range(span.start, span.end) if text[offset].isalnum()}


def print_accuracy(rows, findings_by_row, kind, prints_errors):
    """A label is found if a finding of `kind` overlaps it, and covered if no letter or digit stays readable."""
    label_count = found_count = covered_count = finding_count = correct_count = 0
    for (text, labels), findings in zip(rows, findings_by_row, strict=True):
        spans = [list_alphanumeric_offsets(text, label) for label in labels if label.kind == kind]
        masked = {offset for finding in findings for offset in range(finding.start, finding.end)}
        matches = [set(range(finding.start, finding.end)) for finding in findings if finding.kind == kind]
        missed = [span for span in spans if not any(span & match for match in matches)]
        incorrect = [match for match in matches if not any(span & match for span in spans)]
        label_count += len(spans)
        found_count += len(spans) - len(missed)
        covered_count += sum(span <= masked for span in spans)
        finding_count += len(matches)
        correct_count += len(matches) - len(incorrect)
        remainders = [span - masked for span in spans if span not in missed and span - masked]
        errors_by_type = {"missed": missed, "readable": remainders, "incorrect": incorrect} if prints_errors else {}
        for error_type, errors in errors_by_type.items():
            for offsets in errors:
                start, end = min(offsets), max(offsets) + 1
                print(f"  {kind} {error_type}: {text[max(0, start - 25) : start]!r} {text[start:end]!r}")
    print(
        f"{kind}: {label_count} values, recall {found_count / label_count:.2f}, "
        f"fully covered {covered_count / label_count:.2f}, precision {correct_count / max(1, finding_count):.2f}"
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data_path", type=Path)
    parser.add_argument("--errors", action="store_true")
    parser.add_argument("--model")
    parser.add_argument("--presidio", action="store_true")
    arguments = parser.parse_args()
    read_texts = read_presidio_texts if arguments.data_path.suffix == ".jsonl" else read_support_texts
    rows = list(read_texts(arguments.data_path))
    find_spans = create_detector(arguments)
    find_spans("Ask Marta on 020 7946 0812.")  # the first call compiles patterns
    start_seconds = time.process_time()
    findings_by_row = [find_spans(row.text) for row in rows]
    cpu_seconds = time.process_time() - start_seconds
    for kind in sorted({label.kind for row in rows for label in row.labels}):
        print_accuracy(rows, findings_by_row, kind, arguments.errors)
    print(f"{len(rows)} texts, {sum(len(row.text) for row in rows) / 1000 / cpu_seconds:.1f} KB a CPU second")


if __name__ == "__main__":
    main()
