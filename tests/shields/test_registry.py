import subprocess
import sys
from typing import get_args, get_type_hints

import pytest

from foldline.config import Shield
from foldline.shields.function import FunctionShield
from foldline.shields.registry import create_local_shields, create_shield, is_local_kind

SETTINGS = {
    "pattern": Shield("codes", "pattern", pattern=r"ZEBRA-\d+"),
    "topic": Shield("topic", "topic", model="judge", prompt="Only cooking."),
    "ai_guard": Shield("guard", "ai_guard", url="http://127.0.0.1/unused"),
}
# Decisions are stored under these. A new value discards every recorded block and unblock.
STORED_FINGERPRINTS = {"pattern": "4b80835c0ece4b35", "topic": "5ea9630992d87bba", "ai_guard": "88ee2d66cc2a0094"}


@pytest.mark.parametrize("kind", get_args(get_type_hints(Shield)["kind"]))
def test_every_config_kind_has_shield_with_stored_fingerprint(kind):
    shield = create_shield(SETTINGS[kind], "scanner")
    assert shield.is_local == is_local_kind(kind)
    assert shield.fingerprint == STORED_FINGERPRINTS[kind]


def test_function_shield_has_stored_fingerprint():
    assert FunctionShield("words", bool, "No.", ("user",), version="2").fingerprint == "f7063952ecf99859"


def test_create_local_shields_skips_remote_kinds():
    assert [shield.name for shield in create_local_shields(SETTINGS.values())] == ["codes"]


def test_modules_for_hooks_import_no_slow_library():
    code = (
        "import sys, foldline.shields.registry, foldline.shields.transcript;"
        "print({'sqlalchemy', 'aiohttp', 'asyncio', 're2'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
