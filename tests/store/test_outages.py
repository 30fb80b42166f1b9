"""A database that fails while a gateway is running."""

import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager

import psycopg
import pytest

from foldline.store import connections
from tests.kit import Agent, generate_secret, generate_text, get_http_client, is_prefix
from tests.support.conversations import SDK_ERRORS
from tests.support.record import CODES_SHIELD
from tests.support.tcp_proxy import TcpProxy


def get_health_status(gateway):
    return get_http_client().get(f"{gateway.url}/healthz").status_code


def assert_fails_closed_and_recovers(gateway, provider, outage):
    """Inside the context manager `outage`, a turn gets a 503 and is not forwarded. After it, a turn succeeds."""
    new_secret = generate_secret(seed=1)
    agent = Agent("chat", gateway.url)
    agent.send_message(f"Keep {generate_secret()}.")
    with outage:
        for text in ("Continue.", f"Also {new_secret}. {generate_text(2000)}", "ZEBRA-1"):
            with pytest.raises(SDK_ERRORS, match=r"the store is .*try again") as error_info:
                agent.fork_conversation().send_message(text)
            assert error_info.value.status_code == 503
    assert len(provider.requests) == 1
    agent.send_message(f"Also {new_secret}.")
    assert is_prefix(*provider.turns)
    assert new_secret not in provider.turns[-1].text
    assert get_health_status(gateway) == 200


def test_turn_that_was_sent_early_fails_if_its_commit_fails(start_gateway, provider, home_directory):
    agent = Agent("chat", start_gateway().url)
    agent.send_message("Start.")
    with closing(sqlite3.connect(home_directory / "record.db", isolation_level=None)) as connection:
        connection.execute("CREATE TRIGGER fault BEFORE INSERT ON turns BEGIN SELECT RAISE(ABORT, 'I/O error'); END")
        for _ in range(3):
            with pytest.raises(SDK_ERRORS, match="I/O error"):
                agent.fork_conversation().send_message("Continue.")
        assert len(provider.requests) <= 2  # after the first failure, each turn is saved before it is sent
        connection.execute("DROP TRIGGER fault")
    agent.send_message("Continue.")
    assert is_prefix(provider.turns[0], provider.turns[-1])


def test_locked_database(database_url, start_gateway, provider, home_directory, monkeypatch):
    monkeypatch.setattr(connections, "LOCK_TIMEOUT_SECONDS", 1)

    @contextmanager
    def lock_database():
        is_sqlite = database_url.startswith("sqlite")
        connection = sqlite3.connect(home_directory / "record.db") if is_sqlite else psycopg.connect(database_url)
        with closing(connection):
            connection.execute("BEGIN IMMEDIATE" if is_sqlite else "LOCK TABLE turns")
            yield

    assert_fails_closed_and_recovers(start_gateway(shields=[CODES_SHIELD]), provider, lock_database())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_sqlite_file_size_limit(start_gateway_process, provider):
    gateway = start_gateway_process(shields=[CODES_SHIELD])

    @contextmanager
    def limit_file_size():
        soft_limit, hard_limit = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (8192, hard_limit))
        yield
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (soft_limit, hard_limit))

    assert_fails_closed_and_recovers(gateway, provider, limit_file_size())


def test_postgres_disk_full_error(postgres_url, start_gateway, provider):
    @contextmanager
    def simulate_full_disk():
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            connection.execute(
                "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'"
            )
            connection.execute("CREATE TRIGGER fail BEFORE INSERT ON holdings EXECUTE FUNCTION fail()")
            yield
            connection.execute("DROP TRIGGER fail ON holdings")

    gateway = start_gateway(store={"url": postgres_url}, shields=[CODES_SHIELD])
    assert_fails_closed_and_recovers(gateway, provider, simulate_full_disk())


def test_postgres_frozen(postgres_url, start_gateway, provider, monkeypatch):
    monkeypatch.setattr(connections, "LOCK_TIMEOUT_SECONDS", 1)
    with closing(TcpProxy(postgres_url)) as proxy:
        gateway = start_gateway(store={"url": proxy.url}, shields=[CODES_SHIELD])
        assert_fails_closed_and_recovers(gateway, provider, proxy.simulate_freeze())


def test_removed_home_directory(start_gateway, provider, home_directory):
    gateway = start_gateway()
    agent = Agent("chat", gateway.url)
    agent.send_message("Hello.")
    shutil.rmtree(home_directory)

    with pytest.raises(SDK_ERRORS, match="was removed or replaced"):
        agent.send_message("Hello again.")
    assert len(provider.requests) == 1
    assert get_health_status(gateway) == 503


def test_postgres_unreachable(postgres_url, start_gateway, provider, run_cli, home_directory):
    with closing(TcpProxy(postgres_url)) as proxy:
        gateway = start_gateway(store={"url": proxy.url}, shields=[CODES_SHIELD])
        assert_fails_closed_and_recovers(gateway, provider, proxy.simulate_outage())
        with proxy.simulate_outage():
            assert get_health_status(gateway) == 503
            home_directory.mkdir(exist_ok=True)
            (home_directory / "foldline.toml").write_text(f"[store]\nurl = '{proxy.url}'")
            assert "the store is not available" in run_cli("history").stderr
        assert Agent("chat", gateway.url).send_message("Hello.").text
        proxy.drop_connections()  # like a server restart between requests, which leaves dead connections in the pool
        assert Agent("chat", gateway.url).send_message("Hello again.").text
