from contextlib import ExitStack, closing
from functools import partial

import pytest

from foldline.config import Config
from foldline.engine import Engine
from foldline.store import Store
from tests.support.inspector import Inspector


@pytest.fixture
def start_inspector():
    """A function that starts an `Inspector` for an engine."""
    with ExitStack() as exit_stack:
        yield partial(Inspector, exit_stack)


@pytest.fixture
def engine():
    """An engine with the default config and an empty record."""
    with closing(Store.open(Config())) as store:
        yield Engine(Config(), store)
