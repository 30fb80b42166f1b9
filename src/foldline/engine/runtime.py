"""The objects that are built once from a config. A turn keeps the runtime that it started with."""

from collections.abc import Callable, Sequence

from cachetools import LRUCache

from foldline.config import Config
from foldline.engine.reports import Report
from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules, SecretState
from foldline.pipeline.records import ConversationSecrets
from foldline.redact import DetectorFunction, Masker, Scanner
from foldline.redact.named_values import get_named_values
from foldline.shields.base import AnyShield
from foldline.shields.registry import create_shield
from foldline.store import Store, Tenant
from foldline.view.parse_cache import ParseCache
from foldline.wire.profiles import Quirk

_MAX_LEARNED_MODELS = 1000


class Runtime:
    def __init__(
        self,
        config: Config,
        store: Store,
        detectors: Sequence[DetectorFunction] = (),
        shields: Sequence[AnyShield] = (),
        report: Callable[[Report], None] = lambda report: None,
        parse_cache: ParseCache | None = None,
    ) -> None:
        self.config = config
        self.store = store
        self.report = report
        self.scanner = Scanner(config.redaction, detectors)
        self.shields = (*self._create_shields("block"), *shields)
        self.log_shields = self._create_shields("log")  # they affect no view, so they are not in the fingerprint
        self.screens_replies = any("reply" in shield.on for shield in self.shields + self.log_shields)
        self.shields_fingerprint = ",".join(shield.fingerprint for shield in self.shields)
        self.has_detector_functions = bool(detectors)
        # A model and a program's own functions may take any time, so they never run on the event loop.
        self.has_slow_code = bool(detectors or shields or {"person", "address"}.intersection(config.redaction.entities))
        self.parse_cache = parse_cache or ParseCache()
        # By tenant, API and model. Only the event loop uses it.
        self.learned_quirks: LRUCache[tuple[str, str, str], set[Quirk]] = LRUCache(_MAX_LEARNED_MODELS)

    def _create_shields(self, mode: str) -> tuple[AnyShield, ...]:
        selected = [settings for settings in self.config.shields if settings.mode == mode]
        return tuple(create_shield(settings, self.scanner.fingerprint) for settings in selected)

    def create_text_masker(self, tenant: Tenant) -> Masker:
        return Masker(self.scanner, tenant.mask_key, tenant.known_values, tenant.allowed_values.masked_texts)

    def get_masking_rules(self, tenant: Tenant) -> MaskingRules:
        return MaskingRules(
            enabled=self.config.redaction.enabled,
            masker=self.create_text_masker(tenant),
            known_values=tenant.known_values,
            fingerprint=self.scanner.fingerprint + tenant.allowed_values.fingerprint,
            generation=tenant.generation,
            allowed_placeholders=tenant.allowed_values.placeholders,
            named_values=get_named_values(),
            depends_on_context=self.has_detector_functions,
            pooled_values=tenant.excerpts.pooled_values,
        )

    def create_masker(self, tenant: Tenant, secrets: ConversationSecrets) -> ConversationMasker:
        return ConversationMasker(self.get_masking_rules(tenant), SecretState.from_stored(secrets))

    def create_standalone_masker(self, tenant: Tenant) -> ConversationMasker:
        """Return a masker for text outside any conversation. It blocks while it loads the tenant's known values."""
        tenant.refresh_known_values()
        return self.create_masker(tenant, ConversationSecrets())
