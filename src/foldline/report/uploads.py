"""The values and shield actions of an upload or a batch, which has no turns. No I/O."""

from foldline.redact import Masker
from foldline.store.analysis_records import (
    SECONDS_PER_DAY,
    Analysis,
    ShieldAction,
    Totals,
    UploadInput,
    UsageGroup,
    ValueSource,
    ValueUse,
)


def analyze_upload(upload: UploadInput, masker: Masker) -> Analysis:
    source = ValueSource("upload", upload.manifest.filename)
    uses = [
        ValueUse(
            value=value,
            kind=kind,
            placeholder=masker.mask_value(value, kind),
            source=source,
            item_key="",
            turn_number=0,
            first_seen=upload.created,
            last_seen=upload.created,
        )
        for value, kind in upload.value_kinds.items()
    ]
    actions = [
        ShieldAction(index, event.shield, event.action, upload.created)
        for index, event in enumerate(upload.manifest.shield_events)
    ]
    day = int(upload.created // SECONDS_PER_DAY)
    image_group = UsageGroup(
        day, "", "", "", upload.conversation_id, upload.created, upload.created, Totals(image_count=1)
    )
    groups = [image_group] if upload.manifest.is_unscanned else []
    return Analysis(
        upload.conversation_id,
        tip=0,
        call_count=0,
        is_final=True,
        values=uses,
        usage_groups=groups,
        shield_actions=actions,
    )
