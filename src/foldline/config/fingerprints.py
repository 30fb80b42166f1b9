"""The text of a config section that stored fingerprints hash."""

import msgspec

from foldline.config.schema import Fold, Redaction, Rule, Section

# The label and fields of each section in record format 0001. Stored fingerprints hash them: never edit an entry.
_FINGERPRINT_FORMATS: dict[type[Section], tuple[str, tuple[str, ...]]] = {
    Rule: ("Rule", ("name", "pattern", "replacement")),
    Redaction: ("Redaction", ("enabled", "disable", "allow", "rules")),
    Fold: (
        "Fold",
        (
            "enabled",
            "threshold_ratio",
            "token_floor",
            "budget",
            "buffer_turns",
            "buffer_max_ratio",
            "method",
            "summary_mode",
            "summary_model",
            "summary_max_tokens",
            "prefetch",
            "request_elision",
            "elide_min_tokens",
            "prune_on_compact",
            "protected_tools",
            "protected_latest_tools",
            "nudge",
            "report_unfolded_after",
        ),
    ),
}


def format_fingerprint_text(section: Redaction | Rule | Fold) -> str:
    """Return the text that a stored fingerprint of `section` hashes.

    A changed fingerprint masks every conversation again and invalidates cached decisions and fold drafts. A field that
    is not in `_FINGERPRINT_FORMATS` is therefore included only when its value differs from its default.
    """
    label, fixed_names = next(entry for base, entry in _FINGERPRINT_FORMATS.items() if isinstance(section, base))
    names = list(fixed_names)
    if len(section.__struct_fields__) > len(fixed_names):
        for added in msgspec.structs.fields(section):
            default = added.default if added.default_factory is msgspec.NODEFAULT else added.default_factory()
            if added.name not in fixed_names and getattr(section, added.name) != default:
                names.append(added.name)
    arguments = ", ".join(f"{name}={_format_fingerprint_value(getattr(section, name))}" for name in names)
    return f"{label}({arguments})"


def _format_fingerprint_value(value: object) -> str:
    """Return `repr(value)`, except that nested rules go through `format_fingerprint_text`."""
    if isinstance(value, Rule):
        return format_fingerprint_text(value)
    if not isinstance(value, tuple | list):
        return repr(value)
    elements = ", ".join(map(_format_fingerprint_value, value))
    if isinstance(value, list):
        return f"[{elements}]"
    return f"({elements},)" if len(value) == 1 else f"({elements})"
