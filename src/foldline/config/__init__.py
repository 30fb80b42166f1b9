"""The config file: its schema, loader and overrides."""

from foldline.config.fingerprints import format_fingerprint_text
from foldline.config.loader import load, load_tenant_config, load_unexpanded, parse_config, parse_document
from foldline.config.overrides import replace_fold_budget, select_tenant_config
from foldline.config.schema import (
    DEFAULT_PORT,
    Config,
    Fold,
    FoldTrigger,
    Limits,
    Model,
    ProviderName,
    Rebuild,
    Redaction,
    Route,
    Rule,
    ScreenedContent,
    Section,
    Shield,
    Store,
    TenantOverrides,
    Upstream,
)
from foldline.config.validation import format_suggestion

__all__ = [
    "DEFAULT_PORT",
    "Config",
    "Fold",
    "FoldTrigger",
    "Limits",
    "Model",
    "ProviderName",
    "Rebuild",
    "Redaction",
    "Route",
    "Rule",
    "ScreenedContent",
    "Section",
    "Shield",
    "Store",
    "TenantOverrides",
    "Upstream",
    "format_fingerprint_text",
    "format_suggestion",
    "load",
    "load_tenant_config",
    "load_unexpanded",
    "parse_config",
    "parse_document",
    "replace_fold_budget",
    "select_tenant_config",
]
