"""Converts findings to edits that insert placeholders."""

from collections.abc import Container, Mapping, Sequence
from operator import attrgetter

from msgspec import Struct, field

from foldline.redact.answers import find_answers
from foldline.redact.batch import TextBatch
from foldline.redact.decoding import find_in_all_spellings
from foldline.redact.edits import Edit, apply_edits
from foldline.redact.findings import Finding, overlaps_any
from foldline.redact.fixtures import is_fixture_address
from foldline.redact.json_leaves import JsonLeaf, convert_leaf_edits, locate_in_leaves, parse_leaves
from foldline.redact.known_values import KnownValues
from foldline.redact.masked_values import MaskedValues, is_word_or_number
from foldline.redact.placeholder import create_placeholder, get_placeholder_kind
from foldline.redact.restored_values import find_restored_values
from foldline.redact.runs import iter_runs
from foldline.redact.scanner import Scanner

_MEMBER_LEAF_COUNT = 2  # a key and its value


class MaskInput(Struct, frozen=True, gc=False):
    """One string of a request."""

    text: str
    is_json: bool = False  # `text` is JSON source and must stay valid
    field_name: str = ""  # the JSON field that held `text`
    is_model_output: bool = False
    is_tool_traffic: bool = False  # a tool's arguments or result, where evident fixtures stay readable
    is_definition: bool = False  # part of a tool definition or a schema, whose words are not a conversation's values
    requested_labels: tuple[str, ...] = ()  # the personal data that the previous message asked for


class MaskResult(Struct):
    edits: list[list[Edit]]  # sorted, one list per input
    values: dict[str, str]  # placeholder -> value, for each placeholder in `edits`
    known_values: dict[str, str]  # value -> kind, for each new value that propagates
    masked_values: dict[str, str] = field(default_factory=dict)  # value -> kind, if `masked_values` was passed


class _ScanTargets:
    """The strings to scan for `inputs`, as parallel lists. An input that is valid JSON contributes its leaves."""

    def __init__(self, inputs: Sequence[MaskInput]) -> None:
        self.texts: list[str] = []
        self.field_names: list[str] = []
        self.sources: list[tuple[int, JsonLeaf | None]] = []  # the index into `inputs`, and the leaf
        self._documents: list[tuple[str, list[JsonLeaf], int]] = []  # JSON source, its leaves, the first one's index
        for input_index, mask_input in enumerate(inputs):
            leaves = parse_leaves(mask_input.text) if mask_input.is_json else None
            if leaves is None:
                self.texts.append(mask_input.text)
                self.field_names.append(mask_input.field_name)
                self.sources.append((input_index, None))
            else:
                if len(leaves) > _MEMBER_LEAF_COUNT or "[" in mask_input.text:  # a lone member has no parent or sibling
                    self._documents.append((mask_input.text, leaves, len(self.texts)))
                self.texts += [leaf.text for leaf in leaves]
                self.field_names += [leaf.field_name for leaf in leaves]
                self.sources += [(input_index, leaf) for leaf in leaves]
        self._inputs = inputs

    def find_values(self, scanner: Scanner) -> dict[int, list[Finding]]:
        """Return the findings by index into `texts`, including the leaves that only their JSON document identifies."""
        findings = scanner.scan_batch(self.texts, self.field_names)
        candidates: dict[int, list[Finding]] = {}
        for document_index, source_findings in scanner.scan_structure([text for text, _, _ in self._documents]).items():
            _, leaves, first_index = self._documents[document_index]
            for leaf_index, finding in locate_in_leaves(source_findings, leaves):
                candidates.setdefault(first_index + leaf_index, []).append(finding)
        if any(map(attrgetter("requested_labels"), self._inputs)):
            for index, (input_index, _) in enumerate(self.sources):
                labels = self._inputs[input_index].requested_labels
                if labels and (answers := list(find_answers(scanner, self.texts[index], labels))):
                    candidates.setdefault(index, []).extend(answers)
        for index, leaf_findings in candidates.items():
            findings[index] = scanner.resolve_findings(self.texts[index], findings.get(index, []) + leaf_findings)
        return findings

    def is_tool_traffic(self, index: int) -> bool:
        input_index, _ = self.sources[index]
        return self._inputs[input_index].is_tool_traffic

    def list_model_output(self) -> list[str]:
        """Return `texts` with all but the model's own strings emptied. A JSON number never held a placeholder."""
        return [
            text if self._inputs[input_index].is_model_output and not (leaf and leaf.is_number) else ""
            for text, (input_index, leaf) in zip(self.texts, self.sources, strict=True)
        ]


class Masker:
    """Masks what `scanner` finds and what is in `known_values`, except `allowed_values`.

    Placeholders are hashed under `key`.
    """

    def __init__(
        self, scanner: Scanner, key: bytes, known_values: KnownValues, allowed_values: Container[str] = ()
    ) -> None:
        self._allowed_values = allowed_values
        self._scanner = scanner
        self._key = key
        self._known_values = known_values

    def find_values(self, text: str) -> list[Finding]:
        """Return the detected and known values in `text`, each as one finding."""
        findings, _ = self._find_in_targets(_ScanTargets([MaskInput(text)]))
        return findings.get(0, [])

    def mask_value(self, value: str, kind: str) -> str:
        """Return the text that stands for `value` where it is found as `kind`."""
        return apply_edits(value, self._build_edits(value, [Finding(0, len(value), kind)], [], {}))

    def mask_texts(
        self,
        inputs: Sequence[MaskInput],
        restored_values: Mapping[str, str] | None = None,
        masked_values: Sequence[MaskedValues] | None = None,
    ) -> MaskResult:
        """Return the edits for `inputs`.

        `restored_values` maps placeholders to the values that were restored in earlier replies. In model output, such
        a value gets the same placeholder again. With `masked_values`, these values and every value that is found in
        one input are masked in all inputs.
        """
        targets = _ScanTargets(inputs)
        findings, new_known_values = self._find_in_targets(targets)
        restored = find_restored_values(targets.list_model_output(), restored_values) if restored_values else {}
        result = MaskResult([[] for _ in inputs], {}, new_known_values)
        if masked_values is not None:
            result.masked_values = self._add_repeated_values(inputs, targets, findings, masked_values)
        for index in sorted(findings.keys() | restored.keys()):
            input_index, leaf = targets.sources[index]
            edits = self._build_edits(
                targets.texts[index], findings.get(index, []), restored.get(index, []), result.values
            )
            if leaf and edits:
                edits = convert_leaf_edits(inputs[input_index].text, leaf, edits)
            result.edits[input_index] += edits
        return result

    def _find_in_targets(self, targets: _ScanTargets) -> tuple[dict[int, list[Finding]], dict[str, str]]:
        """Return the findings by index into `targets.texts`, and the kind of each new value that propagates."""
        texts = targets.texts
        findings: dict[int, list[Finding]] = {}
        new_kinds: dict[str, str] = {}
        for index, matches in sorted(targets.find_values(self._scanner).items()):
            is_tool_traffic = targets.is_tool_traffic(index)
            findings[index] = [
                match for match in matches if not self._stays_readable(texts[index], match, is_tool_traffic)
            ]
            for finding in findings[index]:
                if finding.propagates and (value := finding.get_value(texts[index])) not in self._known_values:
                    new_kinds.setdefault(value, finding.kind)
        value_sets = [self._known_values, KnownValues(new_kinds)] if new_kinds else [self._known_values]
        if not any(value_sets):
            return findings, new_kinds

        def find_known_values(text: str) -> list[Finding]:
            return [match for value_set in value_sets for match in value_set.find_occurrences(text)]

        occurrences: dict[int, list[Finding]] = {}
        for index, match in find_in_all_spellings(texts, find_known_values):
            occurrences.setdefault(index, []).append(match)
        # Known values take precedence, so that a value has the same kind, and thus placeholder, in every context.
        for index, text_occurrences in occurrences.items():
            findings[index] = self._scanner.resolve_findings(texts[index], text_occurrences + findings.get(index, []))
        return findings, new_kinds

    def _stays_readable(self, text: str, finding: Finding, is_tool_traffic: bool) -> bool:
        value = text[finding.start : finding.end]
        if value in self._allowed_values or finding.get_value(text) in self._allowed_values:
            return True
        return is_tool_traffic and finding.kind == "email" and is_fixture_address(value)

    def _add_repeated_values(
        self,
        inputs: Sequence[MaskInput],
        targets: _ScanTargets,
        findings: dict[int, list[Finding]],
        masked_values: Sequence[MaskedValues],
    ) -> dict[str, str]:
        """Add each occurrence of a found or masked value to `findings`. Return the kind of each value that occurs."""
        texts = targets.texts
        kinds: dict[str, str] = {}
        for index in sorted(findings):
            for finding in findings[index]:
                if finding.replacement is None:
                    kinds.setdefault(texts[index][finding.start : finding.end], finding.kind)
                    kinds.setdefault(finding.get_value(texts[index]), finding.kind)
        new_kinds = {
            value: kind for value, kind in kinds.items() if not any(value in value_set for value_set in masked_values)
        }
        value_sets = list(filter(None, (*masked_values, MaskedValues(new_kinds)) if new_kinds else masked_values))
        if not value_sets:
            return kinds

        batch = TextBatch(texts)
        matches_by_value: dict[str, list[Finding]] = {}
        for value_set in value_sets:
            for value, match in value_set.find_occurrences(batch.text):
                matches_by_value.setdefault(value, []).append(match)
        matches = []
        for value, value_matches in matches_by_value.items():
            kind = value_matches[0].kind
            is_allowed = not self._scanner.resolve_findings(value, [Finding(0, len(value), kind)])
            if not (is_allowed or value in self._allowed_values):
                kinds[value] = kind
                matches += value_matches
        occurrences: dict[int, list[Finding]] = {}
        for index, match in batch.locate_findings(matches):
            input_index, _ = targets.sources[index]
            if not (inputs[input_index].is_definition and is_word_or_number(texts[index][match.start : match.end])):
                occurrences.setdefault(index, []).append(match)
        for index, text_occurrences in occurrences.items():
            findings[index] = self._scanner.resolve_findings(texts[index], text_occurrences + findings.get(index, []))
        return kinds

    def _build_edits(
        self, text: str, findings: list[Finding], restored: list[Finding], values: dict[str, str]
    ) -> list[Edit]:
        """Return the sorted edits for `text`, and add their placeholders to `values`.

        One-way rules take precedence over `restored`, which takes precedence over the other `findings`.
        """
        one_way = [finding for finding in findings if finding.replacement is not None]
        edits = [Edit(finding.start, finding.end, finding.replacement or "", finding.kind) for finding in one_way]
        restored = [match for match in restored if not overlaps_any(match, one_way)]
        for match in restored:
            placeholder = match.kind
            values[placeholder] = text[match.start : match.end]
            edits.append(Edit(match.start, match.end, placeholder, get_placeholder_kind(placeholder)))
        for finding in findings:
            if finding.replacement is not None:
                continue
            for run in iter_runs(text, finding, findings, restored):
                placeholder = create_placeholder(self._key, run.kind, run.value)
                values[placeholder] = run.value
                edits.append(Edit(run.start, run.end, placeholder, finding.kind))
        return sorted(edits, key=attrgetter("start"))
