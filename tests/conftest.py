import gc
import os
import secrets
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import alembic.command
import pytest
lazy import psycopg
lazy import sqlalchemy

from tests import DATA_DIRECTORY
from tests.kit import API_NAMES, CLOUD_API_NAMES, Provider
from tests.kit.apis.bedrock.protocol import AWS_VARIABLES
from tests.support.cli import run_command
from tests.support.gateway import Gateway, GatewayProcess
from tests.support.migrations import upgrade_database
lazy from tests.support.guard import GuardServer

_SHUTDOWN_POLL_INTERVAL_SECONDS = 0.01
_GC_THRESHOLD_OBJECTS = 100_000
_MAX_UNFROZEN_MODULES = 100
_frozen_module_count = 0

# Without credentials, the cloud SDKs would query their instance metadata services.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"} | AWS_VARIABLES
# Without bytecode files, each subprocess would compile Foldline again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
alembic.command.upgrade = upgrade_database
# The SDKs' modules hold about a million objects, which the default threshold makes the collector traverse often.
gc.set_threshold(_GC_THRESHOLD_OBJECTS)


def pytest_runtest_logstart():
    """Exempt newly imported modules from garbage collection, so that a full collection is a short pause."""
    global _frozen_module_count
    if len(sys.modules) > _frozen_module_count + _MAX_UNFROZEN_MODULES:
        _frozen_module_count = len(sys.modules)
        gc.collect()
        gc.freeze()


def pytest_sessionfinish():
    gc.freeze()  # pytest runs several full collections before it exits


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skip as a failure if FOLDLINE_TEST_NO_SKIPS is set, as in CI, which has every test dependency."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("FOLDLINE_TEST_NO_SKIPS"):
        _, _, skip_reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"skipped although FOLDLINE_TEST_NO_SKIPS is set: {skip_reason}"
    return report


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Replaces pytest's fixture, which lists the directories of all earlier tests to number a new one."""
    return Path(tempfile.mkdtemp(prefix="test", dir=tmp_path_factory.getbasetemp()))


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    """Isolate every test from the user's record, config and secret."""
    directory = tmp_path / "home"
    monkeypatch.setenv("FOLDLINE_HOME", str(directory))
    monkeypatch.delenv("FOLDLINE_SECRET", raising=False)
    return directory


@pytest.fixture(scope="session")
def data_directory():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("needs the external test data: set FOLDLINE_DATA to its directory")
    return DATA_DIRECTORY


@pytest.fixture
def postgres_url(home_directory, monkeypatch):
    """The URL of an empty schema on a real PostgreSQL server. A new record there needs `FOLDLINE_SECRET`."""
    monkeypatch.setenv("FOLDLINE_SECRET", secrets.token_hex(16))
    server_url = os.environ.get("FOLDLINE_TEST_POSTGRES")
    if not server_url:
        pytest.skip("needs PostgreSQL: set FOLDLINE_TEST_POSTGRES to a server's URL (.ci/postgres starts one)")
    schema = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        query = {"options": f"-csearch_path={schema}", "application_name": schema}
        yield sqlalchemy.make_url(server_url).update_query_dict(query).render_as_string(hide_password=False)
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s", [schema]
        )
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, home_directory):
    """Run the test on each database. The default config file and the test's gateways use this URL."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_url")
    else:
        url = f"sqlite:///{home_directory / 'record.db'}"
    home_directory.mkdir(exist_ok=True)
    (home_directory / "foldline.toml").write_text(f"[store]\nurl = '{url}'\n")
    return url


@pytest.fixture(params=API_NAMES)
def api(request):
    return request.param


@pytest.fixture(params=CLOUD_API_NAMES)
def cloud_api(request):
    return request.param


@pytest.fixture(params=API_NAMES + CLOUD_API_NAMES)
def any_api(request):
    return request.param


@pytest.fixture
def provider():
    """A scripted provider that fails the test if it receives a request that a real provider would reject."""
    with Provider() as scripted_provider:
        yield scripted_provider
        assert not [request.rejection_reason for request in scripted_provider.rejected]


def _get_store_section(request):
    if "database_url" in request.fixturenames:
        return {"store": {"url": request.getfixturevalue("database_url")}}
    return {}


@pytest.fixture
def start_gateway(provider, home_directory, request):
    """A function that starts a `Gateway` in front of `provider`."""
    gateways = []
    store_section = _get_store_section(request)

    def create_gateway(settings="", **sections):
        gateway = Gateway(provider, settings, **store_section | sections)
        gateways.append(gateway)
        return gateway

    yield create_gateway
    for gateway in gateways:
        gateway.close()


@pytest.fixture
def start_gateway_process(provider, home_directory, tmp_path, request):
    """A function that starts a `GatewayProcess` in front of `provider`."""
    processes = []
    store_section = _get_store_section(request)

    def create_process(*arguments, **sections):
        config_file = tmp_path / f"serve-{len(processes)}.toml"
        process = GatewayProcess(provider, config_file, *arguments, **store_section | sections)
        processes.append(process)
        return process

    yield create_process
    for process in processes:
        process.close()


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """A function that runs `foldline` in this process and returns a `CommandResult`."""
    return partial(run_command, capsys, monkeypatch)


@pytest.fixture
def guard_server():
    with GuardServer() as server:
        threading.Thread(target=server.serve_forever, args=[_SHUTDOWN_POLL_INTERVAL_SECONDS], daemon=True).start()
        yield server
        server.shutdown()
