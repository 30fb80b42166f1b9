"""A config change that needs a name model never lets a name through while that model is missing."""

import threading
from types import SimpleNamespace

import httpx2
import pytest
import tomlkit

from foldline import ner
from foldline.config import Redaction
from foldline.engine import Engine
from foldline.server import config_reload
from foldline.server.listener import BackgroundServer
from foldline.server.options import ServiceOptions
from foldline.server.service import create_service_application
from foldline.store import Store
from tests.kit import API_PATHS, build_body, wait_until
from tests.support.raw_http import OPENAI_HEADERS


@pytest.fixture
def model_source(monkeypatch):
    """Stands for a hub whose answer waits for `is_ready`, and fails unless `is_available`."""
    model = ner.load_name_model(Redaction().person_model)
    source = SimpleNamespace(is_ready=threading.Event(), is_available=True)

    def prepare_model_directory(name):
        source.is_ready.wait(20)
        if not source.is_available:
            raise OSError("no such model")

    monkeypatch.setattr(ner, "_models", {})
    monkeypatch.setattr(ner, "prepare_model_directory", prepare_model_directory)
    monkeypatch.setattr(ner, "NameModel", lambda directory: model)
    monkeypatch.setattr(config_reload, "_MODEL_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(config_reload, "_MODEL_RETRY_SECONDS", 0)
    monkeypatch.setattr(config_reload, "_REMOVAL_SETTLE_SECONDS", 0)
    yield source
    source.is_ready.set()


@pytest.fixture
def gateway(provider, tmp_path):
    config_file = tmp_path / "foldline.toml"

    def write_config(**sections):
        config_file.write_text(tomlkit.dumps({"upstream": {"openai": f"{provider.url}/v1"}, **sections}))

    def send_turn():
        body = build_body("chat", ["Please refund Marta Kowalska."])
        return httpx2.post(server.url + API_PATHS["chat"], json=body, headers=OPENAI_HEADERS, trust_env=False)

    def get_inspector_page():
        headers = {"authorization": "Bearer operator-token"}
        return httpx2.get(f"{server.url}/inspect", headers=headers, trust_env=False).text

    write_config()
    options = ServiceOptions(config_path=config_file, inspector_token="operator-token")
    reloader = config_reload.ConfigReloader(options)
    store = Store.open(reloader.initial_config)
    application = create_service_application(Engine(reloader.initial_config, store), options, reloader)
    with BackgroundServer(application) as server:
        yield SimpleNamespace(
            write_config=write_config,
            send_turn=send_turn,
            get_inspector_page=get_inspector_page,
            config_file=config_file,
        )
    store.close()


def test_nothing_is_sent_until_the_model_is_loaded(gateway, provider, model_source):
    model_source.is_available = False
    gateway.write_config(redaction={"entities": ["person"]})
    for _ in range(2):
        response = gateway.send_turn()
        assert response.status_code == 503
        assert "still loading" in response.text

    model_source.is_ready.set()
    wait_until(lambda: "cannot be loaded" in gateway.send_turn().text)
    gateway.config_file.write_text("[redaction")
    assert gateway.send_turn().status_code == 503
    assert "Requests that need the model are refused" in gateway.get_inspector_page()
    assert not provider.requests

    model_source.is_available = True
    wait_until(lambda: gateway.send_turn().status_code == 200)
    assert "Kowalska" not in provider.turns[0].text


def test_config_without_the_model_ends_the_refusals(gateway, model_source):
    gateway.write_config(redaction={"entities": ["person"]})
    assert gateway.send_turn().status_code == 503
    gateway.write_config()
    assert gateway.send_turn().status_code == 200
    model_source.is_ready.set()


def test_tenant_that_needs_no_model_is_served(gateway, model_source):
    gateway.write_config(tenants={"support": {"redaction": {"entities": ["person"]}}})
    assert gateway.send_turn().status_code == 200
    gateway.write_config(tenants={"default": {"redaction": {"entities": ["person"]}}})
    assert gateway.send_turn().status_code == 503
    model_source.is_ready.set()
