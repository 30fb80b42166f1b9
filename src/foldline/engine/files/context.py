"""What the stages of one upload or download share."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from foldline.engine.file_references import load_file_secrets
from foldline.engine.http import HttpRequest, Upstream
from foldline.engine.log_shields import log_shield_failure
from foldline.engine.model_calls import ModelCaller
from foldline.engine.runtime import Runtime
from foldline.engine.shield_calls import run_screening
from foldline.pipeline.records import Conversation
from foldline.pipeline.screen import screen_entries
from foldline.pipeline.screen_findings import list_flagged_findings
from foldline.store import Tenant
from foldline.store.remote_objects import RemoteObjects, UploadManifest
from foldline.view.history import History
from foldline.view.state import Entry
from foldline.wire.adapter import ApiAdapter
from foldline.wire.batches import BatchFormat
from foldline.wire.codec import Json, encode_json


class Upload(Struct, frozen=True):
    conversation: Conversation
    manifest: UploadManifest = field(default_factory=UploadManifest)


class FileContext(Struct, frozen=True):
    runtime: Runtime
    request: HttpRequest
    upstream: Upstream
    format: BatchFormat
    tenant: Tenant  # supplies the masking key and known values; `objects` may be in another record
    objects: RemoteObjects

    @property
    def max_line_bytes(self) -> int:
        return self.runtime.config.limits.body_mb << 20

    @property
    def has_shields(self) -> bool:
        return bool(self.runtime.shields or self.runtime.log_shields)

    def create_model_caller(self, api: ApiAdapter) -> ModelCaller:
        """Return a caller for shields, with the client's credential and the path and content type of a turn."""
        request = self.request
        headers = request.headers | {"content-type": "application/json", "accept": "application/json"}
        turn_request = HttpRequest(
            api.get_turn_path(), b"", headers, request.query, tenant=request.tenant, key_name=request.key_name
        )
        return ModelCaller(self.runtime, self.upstream, turn_request, api)

    def get_refusal(self, shield_name: str) -> str:
        return next(shield.refusal for shield in self.runtime.shields if shield.name == shield_name)

    def mask_body(self, body: Json, conversation_id: str) -> HttpRequest:
        """Return the request with `body`, masked in place as a part of the conversation `conversation_id`."""
        self.tenant.refresh_known_values()
        masker = self.runtime.create_masker(self.tenant, self.objects.load_secrets(conversation_id))
        for slot in self.format.api.find_slots(body).texts:
            if (masked_text := masker.mask_text(slot.text)) != slot.text:
                slot.write_text(masked_text)
        self.objects.save_secrets(conversation_id, masker.secrets.unsaved)
        return replace(self.request, body=encode_json(body))

    def copy_file_secrets(self, file_ids: Iterable[str], conversation_id: str) -> dict[str, str]:
        """Make the files' placeholders restorable in `conversation_id`, and return the kind of each masked value.

        Raise `NotFound` for another tenant's file.
        """
        kinds: dict[str, str] = {}
        for stored in load_file_secrets(self.runtime.store, self.tenant.name, self.format.provider_name, file_ids):
            self.objects.copy_secrets(conversation_id, stored)
            kinds |= stored.masked_values
        return kinds

    async def screen_history(self, history: History, entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
        """Return the masked `entries` with the blocking shields' verdicts, and the log-mode shields that object."""
        indices = range(len(entries))
        if self.runtime.shields:
            screening = screen_entries(history, entries, indices, self.runtime.shields)
            entries = (await run_screening(screening, self.create_model_caller(history.api))).entries
        flagging_shields = []
        for shield in self.runtime.log_shields:
            with log_shield_failure():
                screening = screen_entries(history, entries, indices, [shield])
                if list_flagged_findings(await run_screening(screening, self.create_model_caller(history.api))):
                    flagging_shields.append(shield.name)
        return list(entries), flagging_shields
