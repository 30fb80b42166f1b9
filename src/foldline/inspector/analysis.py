"""Updates the derived tables for a page: before it is rendered if that is quick, and else in the background."""

import logging
import threading
import time
from collections.abc import Iterator

from foldline.config import Config
from foldline.errors import FoldlineError
from foldline.report.analyzer import Analyzer
from foldline.store import Store

logger = logging.getLogger(__name__)

# A page waits for a few changed conversations, such as a user's running sessions, but not for a whole record.
_MAX_AWAITED_CONVERSATIONS = 100
_MAX_WAIT_CPU_SECONDS = 1.0
_START_DELAY_SECONDS = 0.3  # lets the page be rendered first
_BATCH_GAP_SECONDS = 0.02  # lets turns take the interpreter and the write lock


class AnalysisRunner:
    """Its methods block. They return False while the stored analyses are incomplete, which a page must then say."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._background_tenants: set[str] = set()
        self._lock = threading.Lock()
        self._is_stopped = threading.Event()

    def update_tenant(self, config: Config, tenant_name: str) -> bool:
        if tenant_name in self._background_tenants:
            return False
        steps = Analyzer(config, self._store.get_tenant(tenant_name)).iter_steps()
        cpu_deadline = time.thread_time() + _MAX_WAIT_CPU_SECONDS
        try:
            for count in steps:
                if count is None or count > _MAX_AWAITED_CONVERSATIONS or time.thread_time() > cpu_deadline:
                    break
            else:
                return True
        except FoldlineError as error:
            _log_failure(error)
            return False
        with self._lock:
            if tenant_name not in self._background_tenants:
                self._background_tenants.add(tenant_name)
                threading.Thread(target=self._finish_steps, args=[tenant_name, steps], daemon=True).start()
        return False

    def update_conversation(self, config: Config, tenant_name: str, conversation_id: str) -> bool:
        try:
            Analyzer(config, self._store.get_tenant(tenant_name)).update_conversations([conversation_id])
        except FoldlineError as error:
            _log_failure(error)
            return False
        return True

    def stop_threads(self) -> None:
        """End the background work after its current batch."""
        self._is_stopped.set()

    def _finish_steps(self, tenant_name: str, steps: Iterator[int | None]) -> None:
        try:
            if self._is_stopped.wait(_START_DELAY_SECONDS):
                return
            for _ in steps:
                if self._is_stopped.wait(_BATCH_GAP_SECONDS):
                    return
        except FoldlineError as error:
            _log_failure(error)
        finally:
            self._background_tenants.discard(tenant_name)


def _log_failure(error: FoldlineError) -> None:
    logger.warning("analysis of the record failed", extra={"cause": str(error)})
