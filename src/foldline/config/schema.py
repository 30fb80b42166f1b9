"""The config file's schema. Field descriptions appear in docs/configuration.md and in the inspector."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field
lazy import re2

DEFAULT_PORT = 8642

Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]")]
Name = Annotated[str, Meta(pattern=r"^\w[\w. -]*$")]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveInt = Annotated[int, Meta(gt=0)]
Ratio = Annotated[float, Meta(gt=0, le=1)]
Seconds = Annotated[float, Meta(gt=0)]
Price = Annotated[float, Meta(ge=0)]
FoldTrigger = Literal["cost", "size"]
ProviderName = Literal["openai", "anthropic", "gemini", "bedrock", "vertex", "azure"]
# The providers whose paths need no project, region or deployment.
ClassifierProviderName = Literal["openai", "anthropic", "gemini"]
ScreenedContent = Literal["user", "assistant", "tool_results", "reply"]

_REQUIRED_KEYS_BY_SHIELD_KIND = {"pattern": ("pattern",), "topic": ("model", "prompt"), "ai_guard": ("url",)}


def _describe_key(description: str) -> Meta:
    return Meta(description=description)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of the config's tables."""


class Route(Section, frozen=True):
    """An additional upstream, selected by model name. The first match is used."""

    models: Annotated[tuple[str, ...], _describe_key("Globs for the model names that this upstream serves.")]
    url: Annotated[Url, _describe_key("Base URL, as that API's SDK takes it. A query string is kept.")]
    api: Annotated[ProviderName, _describe_key("The provider API that this upstream serves.")] = "openai"
    key_env: Annotated[
        str | None, _describe_key("Variable that holds its API key. Unset: the client's key is forwarded.")
    ] = None
    key_header: Annotated[str | None, _describe_key("Header for that key, such as Azure's `api-key`.")] = None


class Upstream(Section, frozen=True):
    """The provider endpoints that requests are sent to."""

    openai: Annotated[Url, _describe_key("Base URL for Chat Completions and Responses.")] = "https://api.openai.com/v1"
    anthropic: Annotated[Url, _describe_key("Base URL for Messages.")] = "https://api.anthropic.com"
    gemini: Annotated[Url, _describe_key("Origin of the Gemini API.")] = "https://generativelanguage.googleapis.com"
    bedrock: Annotated[
        Url | None, _describe_key("Origin of Amazon Bedrock. Unset: the endpoint of the client's region.")
    ] = None
    vertex: Annotated[Url, _describe_key("Origin of Vertex AI.")] = "https://aiplatform.googleapis.com"
    azure: Annotated[Url | None, _describe_key("Origin of an Azure OpenAI resource.")] = None
    passthrough: Annotated[
        tuple[str, ...],
        _describe_key("Paths or globs of other routes to forward unmasked, such as `/v1/audio/speech`."),
    ] = ()
    openai_key_env: Annotated[str | None, _describe_key("Variable that holds the operator's OpenAI key.")] = None
    anthropic_key_env: Annotated[str | None, _describe_key("Variable that holds the operator's Anthropic key.")] = None
    gemini_key_env: Annotated[str | None, _describe_key("Variable that holds the operator's Gemini API key.")] = None
    bedrock_key_env: Annotated[str | None, _describe_key("Variable that holds the operator's Bedrock API key.")] = None
    vertex_key_env: Annotated[str | None, _describe_key("Variable that holds the operator's Vertex AI API key.")] = None
    azure_key_env: Annotated[str | None, _describe_key("Variable that holds the operator's Azure key.")] = None
    timeout: Annotated[Seconds, _describe_key("Timeout for each read from the upstream, in seconds.")] = 600
    routes: tuple[Route, ...] = ()


class Store(Section, frozen=True):
    """The database that holds the record."""

    url: Annotated[
        str | None, _describe_key("`postgresql://…` or `sqlite:///…`. Unset: SQLite in `FOLDLINE_HOME`.")
    ] = None
    retention_days: Annotated[
        PositiveInt | None, _describe_key("Delete conversations after this many days without a turn. Unset: never.")
    ] = None


class Model(Section, frozen=True):
    """Overrides of the bundled price list for one model. Prices are US dollars per million tokens."""

    window: Annotated[PositiveInt | None, _describe_key("Context window in tokens.")] = None
    input_price: Annotated[Price | None, _describe_key("Uncached input.")] = None
    output_price: Annotated[Price | None, _describe_key("Output.")] = None
    cache_read_price: Annotated[Price | None, _describe_key("Input read from the cache.")] = None
    cache_write_price: Annotated[Price | None, _describe_key("Input written to the cache.")] = None


def _validate_pattern(pattern: str) -> None:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"`pattern` is not valid RE2 ({cause}); RE2 has no lookaround or backreferences") from None


class Rule(Section, frozen=True):
    """A masking rule in addition to the built-in ones."""

    name: Annotated[Name, _describe_key("The kind of value, as shown in placeholders and reports.")]
    pattern: Annotated[
        str,
        Meta(min_length=1),
        _describe_key("RE2 pattern. If it has a group named `value`, only that group is masked."),
    ]
    replacement: Annotated[
        str | None, _describe_key("Fixed text to send instead of a placeholder; never restored.")
    ] = None

    def __post_init__(self) -> None:
        _validate_pattern(self.pattern)


class Redaction(Section, frozen=True):
    """What is masked."""

    enabled: Annotated[bool, _describe_key("Mask secrets and personal data.")] = True
    disable: Annotated[tuple[str, ...], _describe_key("Names or globs of built-in rules to switch off.")] = ()
    allow: Annotated[tuple[str, ...], _describe_key("Values or globs that are never masked.")] = ()
    entities: Annotated[
        tuple[Literal["person", "address", "ip"], ...],
        _describe_key("Also mask `person`, `address` or `ip`. `person` needs the extra `pii`."),
    ] = ()
    person_model: Annotated[
        str, Meta(min_length=1), _describe_key("The model for `person`: a Hugging Face name, or a directory's path.")
    ] = "dslim/distilbert-NER"
    rules: tuple[Rule, ...] = ()


class Shield(Section, frozen=True):
    """A check that can block a turn."""

    name: Annotated[Name, _describe_key("Shown in the history and in the `x-foldline-blocked` header.")]
    kind: Annotated[
        Literal["pattern", "topic", "ai_guard"],
        _describe_key("A pattern, a classifier model (`topic`), or an AI Guard service."),
    ]
    refusal: Annotated[str, Meta(min_length=1), _describe_key("The reply to a blocked turn.")] = (
        "I can't help with that."
    )
    on: Annotated[
        tuple[ScreenedContent, ...] | None,
        _describe_key(
            "What it checks. Unset: `user`, plus `assistant` for `pattern` and `tool_results` for `ai_guard`."
        ),
    ] = None
    pattern: Annotated[
        str | None, _describe_key("For `pattern`: the RE2 pattern, matched after Unicode normalisation.")
    ] = None
    model: Annotated[str | None, _describe_key("For `topic`: the classifier model.")] = None
    prompt: Annotated[str | None, _describe_key("For `topic`: the policy, which says what to allow and to block.")] = (
        None
    )
    api: Annotated[
        ClassifierProviderName | None, _describe_key("For `topic`: the classifier's API. Unset: the request's own.")
    ] = None
    url: Annotated[Url | None, _describe_key("For `ai_guard`: the service's endpoint.")] = None
    timeout: Annotated[Seconds, _describe_key("Timeout for one evaluation, in seconds.")] = 10
    mode: Annotated[
        Literal["block", "log"], _describe_key("`log` records what it would block, and changes nothing.")
    ] = "block"

    def __post_init__(self) -> None:
        for key in _REQUIRED_KEYS_BY_SHIELD_KIND[self.kind]:
            if not getattr(self, key):
                raise ValueError(f"a shield of kind `{self.kind}` needs `{key}`; add it")
        if self.pattern:
            _validate_pattern(self.pattern)


class Fold(Section, frozen=True):
    """When and how a long history is folded: its older turns are replaced with a summary."""

    enabled: Annotated[bool, _describe_key("Fold long histories.")] = True
    threshold_ratio: Annotated[
        Ratio, _describe_key("Fraction of the model's context window at which folding starts.")
    ] = 0.7
    token_floor: Annotated[
        NonNegativeInt,
        _describe_key("Minimum size in tokens at which `threshold_ratio` folds a request that fits the window."),
    ] = 4096
    budget: Annotated[
        PositiveInt | None, _describe_key("Size in tokens at which folding starts. It replaces `threshold_ratio`.")
    ] = None
    trigger: Annotated[
        FoldTrigger | None,
        _describe_key(
            "`size`: fold at that size. `cost`: also fold most of the history whenever that lowers the bill. "
            "Unset: `cost` for a coding agent's requests if `budget` is unset, and otherwise `size`."
        ),
    ] = None
    keep_cache_warm: Annotated[
        bool,
        _describe_key("Use Anthropic's 5-minute prompt cache, and refresh it up to twice while the client is idle."),
    ] = False
    buffer_turns: Annotated[
        NonNegativeInt, _describe_key("Number of latest user turns that a fold keeps verbatim.")
    ] = 4
    buffer_max_ratio: Annotated[
        float,
        Meta(ge=0, le=1),
        _describe_key("Maximum size of those turns, as a fraction of the size at which folding starts."),
    ] = 0.3
    method: Annotated[
        Literal["summary", "native_first", "digest"],
        _describe_key(
            "What writes the summary: a model (`summary`), the provider's own compaction where it exists "
            "(`native_first`), or code without a model (`digest`)."
        ),
    ] = "summary"
    summary_mode: Annotated[
        Literal["iterative", "rewrite"],
        _describe_key(
            "`iterative` adds a summary at each fold and merges them when they grow. `rewrite` keeps only one."
        ),
    ] = "iterative"
    summary_model: Annotated[str | None, _describe_key("Model that writes summaries. Unset: the request's own.")] = None
    summary_max_tokens: Annotated[
        PositiveInt | None, _describe_key("Output limit for a summary. Unset: fitted to the space that the fold has.")
    ] = None
    prefetch: Annotated[
        bool, _describe_key("With the `size` trigger, write the summary shortly before it is needed.")
    ] = True
    request_elision: Annotated[
        bool, _describe_key("Omit large content blocks from a summary request that would not fit the window.")
    ] = True
    elide_min_tokens: Annotated[
        PositiveInt,
        _describe_key("Size in tokens of the smallest block that `request_elision` omits in its first pass."),
    ] = 400
    prune_on_compact: Annotated[
        bool, _describe_key("At a fold, also shorten older tool results in the turns that it keeps.")
    ] = False
    protected_tools: Annotated[
        tuple[str, ...], _describe_key("Globs for the tools whose calls and results are never folded.")
    ] = ()
    protected_latest_tools: Annotated[
        tuple[str, ...], _describe_key("Globs for the tools whose latest call and result are not folded.")
    ] = (
        "TodoWrite",
        "todowrite",
        "update_plan",
        "todo_list",
        "write_todos",
    )
    nudge: Annotated[
        bool, _describe_key("Shortly before a fold, suggest the `compress` tool to a model that has it.")
    ] = False
    report_unfolded_after: Annotated[
        PositiveInt,
        _describe_key(
            "History size in tokens above which replies report the unfolded size, "
            "so that a coding agent compacts its own history."
        ),
    ] = 1_000_000


class Rebuild(Section, frozen=True):
    """The block of working context that the hooks give a coding agent after it compacts its own history."""

    trigger_mode: Annotated[
        Literal["threshold", "manual"],
        _describe_key("`threshold` prints it after each compaction, and `manual` only on `foldline rebuild`."),
    ] = "threshold"
    budget: Annotated[
        PositiveInt,
        _describe_key(
            "Maximum size of the block in UTF-8 bytes. Agents truncate a hook's output at 10,000 characters."
        ),
    ] = 9800
    project_memory: Annotated[
        bool, _describe_key("Also include relevant text from the project's other conversations.")
    ] = False


class Limits(Section, frozen=True):
    """Requests that exceed these limits are rejected."""

    body_mb: Annotated[PositiveInt, _describe_key("Request size after decompression, in MiB.")] = 256
    items: Annotated[PositiveInt, _describe_key("Items (entries of `messages` or `input`) in one request.")] = 100_000


def _validate_shield_names(shields: tuple[Shield, ...]) -> None:
    names = [shield.name for shield in shields]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two shields are named `{name}`; rename one")


class TenantOverrides(Section, frozen=True):
    """One tenant's settings. A key that it omits keeps its top-level value; a list replaces the top-level list."""

    redaction: Annotated[Redaction | None, _describe_key("Any keys of `[redaction]`.")] = None
    shields: Annotated[tuple[Shield, ...] | None, _describe_key("Entries as in `[[shields]]`; `[]` for none.")] = None
    fold: Annotated[Fold | None, _describe_key("Any keys of `[fold]`.")] = None

    def __post_init__(self) -> None:
        _validate_shield_names(self.shields or ())


class Config(Section, frozen=True):
    """The whole config file."""

    upstream: Upstream = Upstream()
    store: Store = Store()
    models: dict[str, Model] = field(default_factory=dict)
    redaction: Redaction = Redaction()
    shields: tuple[Shield, ...] = ()
    fold: Fold = Fold()
    rebuild: Rebuild = Rebuild()
    limits: Limits = Limits()
    tenants: dict[str, TenantOverrides] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _validate_shield_names(self.shields)
