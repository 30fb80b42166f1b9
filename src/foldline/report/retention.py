"""Saves the exposures of conversations before their turns are deleted, so that the report still has them.

Call these functions before any deletion, because a deletion also removes the known values that reveal an exposure.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

from foldline.config import Config, select_tenant_config
from foldline.errors import FoldlineError, StoreOutage
from foldline.progress import ProgressCallback, ignore_progress
from foldline.report.analyzer import Analyzer
from foldline.report.workers import map_batches
from foldline.store import Store
from foldline.store.retained_exposures import RetainedExposure, save_exposures

logger = logging.getLogger("foldline")


def retain_exposures(
    config: Config,
    store: Store,
    ids_by_tenant: Mapping[str, Sequence[str]],
    on_progress: ProgressCallback = ignore_progress,
    *,
    use_workers: bool = False,
) -> None:
    """Save the first exposure of each value to each upstream and by each key, among the given conversations."""
    for tenant_name, conversation_ids in ids_by_tenant.items():
        analyzer = Analyzer(select_tenant_config(config, tenant_name), store.get_tenant(tenant_name))
        candidate_ids = conversation_ids
        with suppress(FoldlineError):  # a known value is damaged, which the analysis then logs
            candidate_ids = analyzer.list_possibly_exposing_ids(conversation_ids)
        batches = map_batches(analyzer, _trace_readable_exposures, candidate_ids, on_progress, use_workers=use_workers)
        exposures = sorted(chain.from_iterable(batches), key=lambda retained: retained.exposure.created, reverse=True)
        earliest = {(retained.value, retained.exposure.upstream, retained.key_name): retained for retained in exposures}
        save_exposures(analyzer.tenant, earliest.values())


def _trace_readable_exposures(analyzer: Analyzer, conversation_ids: Sequence[str]) -> list[RetainedExposure]:
    """Skip each conversation that cannot be analyzed, since a damaged one must remain deletable."""
    try:
        return analyzer.trace_exposures(conversation_ids)
    except StoreOutage:
        raise
    except Exception as error:
        if len(conversation_ids) == 1:
            # The message of an unexpected exception may quote the conversation.
            cause = str(error) if isinstance(error, FoldlineError) else type(error).__name__
            logger.warning(f"cannot analyze conversation {conversation_ids[0]} before its deletion: {cause}")
            return []
    batches = (_trace_readable_exposures(analyzer, [conversation_id]) for conversation_id in conversation_ids)
    return list(chain.from_iterable(batches))
