"""The results of a benchmark run, and their Markdown form."""

import re
import sys
from collections import Counter

_MAX_LISTED_FAILURES = 5  # per gateway or section
_LEAK_NOTE = (
    "Planted values. Only Foldline, LiteLLM and LLM-Shield-Proxy are set to mask, and LiteLLM has no pattern here for "
    "passwords."
)


class Report:
    def __init__(self):
        self.failures = {}  # messages by gateway or section name
        self._target_rows = []
        self._limit_rows = []
        self._tables = []
        self._checked_counts = Counter()
        self._leaked_counts = Counter()

    def add_target(self, metric, value, unit, reference_name, reference_value, target_ratio, *, kind):
        """Compare Foldline's `value` with `reference_value`, which is None if the reference was not measured.

        `kind` is "speedup" (`reference_value / value` must reach `target_ratio`), "rate" (`value / reference_value`
        must reach it) or "overhead" (`value / reference_value` must not exceed it).
        """
        row = [metric, f"{format_cell(value)} {unit}"]
        if reference_value is None:
            self._target_rows.append([*row, f"{reference_name}: not measured", None, None, None])
            return
        ratio = reference_value / value if kind == "speedup" else value / reference_value
        ratio_text = f"{ratio:.2f} times {'as much' if kind == 'overhead' else 'as fast'}"
        row += [f"{reference_name}: {format_cell(reference_value)} {unit}", ratio_text]
        self._target_rows.append([*row, *_compare_with_bound(ratio, target_ratio, is_minimum=kind != "overhead")])

    def add_limit(self, metric, value, limit, unit, *, goal="", is_minimum=False):
        bound, verdict = _compare_with_bound(value, limit, is_minimum)
        limit_text = f"{goal}: {bound} {unit}" if goal else f"{bound} {unit}"
        self._limit_rows.append([metric, limit_text, f"{format_cell(value)} {unit}", verdict])

    def add_table(self, title, note, header, rows):
        self._tables.append(_format_section(title, note, format_table(header, rows)))

    def add_leak_check(self, gateway_name, checked_count, leaked_count):
        self._checked_counts[gateway_name] += checked_count
        self._leaked_counts[gateway_name] += leaked_count

    def add_failure(self, name, error):
        message = re.sub(r"\s+", " ", str(error)).replace("`", "'")
        messages = self.failures.setdefault(name, [])
        if message not in messages:
            messages.append(message)
            print(f"{name}: {message}", file=sys.stderr)

    def format_target_table(self):
        return format_table(["measure", "Foldline", "reference", "ratio", "target", "met"], self._target_rows)

    def render_markdown(self, introduction):
        sections = [introduction]
        if self._target_rows:
            sections.append(_format_section("Targets", self.format_target_table()))
        if self._limit_rows:
            limit_table = format_table(["measure", "limit", "Foldline", "met"], self._limit_rows)
            sections.append(_format_section("Limits", limit_table))
        sections += self._tables
        leak_rows = [[name, count, self._leaked_counts[name]] for name, count in self._checked_counts.items() if count]
        if leak_rows:
            leak_table = format_table(["gateway", "checked", "unmasked"], sorted(leak_rows))
            sections.append(_format_section("What reached the upstream", _LEAK_NOTE, leak_table))
        if self.failures:
            lines = [
                f"- {name}: `{message}`"
                for name, messages in self.failures.items()
                for message in messages[:_MAX_LISTED_FAILURES]
            ]
            sections.append(_format_section("What failed", "\n".join(lines)))
        return "\n\n".join(sections) + "\n"


def _compare_with_bound(value, bound, is_minimum):
    """Return the bound as text, and the verdict."""
    is_met = value >= bound if is_minimum else value <= bound
    return f"{'≥' if is_minimum else '≤'} {bound:.3g}", "yes" if is_met else "**no**"


def _format_section(title, *paragraphs):
    return "\n\n".join([f"### {title}", *paragraphs])


def format_cell(value):
    match value:
        case None:
            return "–"
        case tuple():
            return " / ".join(map(format_cell, value))
        case float() if abs(value) >= 100:
            return f"{value:,.0f}"
        case float() if abs(value) >= 2:
            return f"{value:.1f}"
        case float():
            return f"{value:.2f}"
        case int():
            return f"{value:,}"
        case _:
            return value


def format_table(header, rows):
    separator = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(map(format_cell, row))} |" for row in [header, separator, *rows])
