"""The library with threads, event loops, cancellation, forks and interpreter exit."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import httpx2
import pytest

import foldline
from foldline.engine import retention
from foldline.errors import DiskError
from foldline.store import temporary_file
from tests.kit import API_NAMES, API_PATHS, Agent, Reply, build_body, generate_secret, wait_until
from tests.support.library import SECRET, SECRET_REQUEST, create_agent, create_openai_client, echo_placeholders
from tests.support.record import age_conversations, list_turn_statuses

MAX_WORKER_THREADS = 8
SECONDS_PER_DAY = 86_400

FORK_AND_EXIT_PROGRAM = """
import atexit, os, sys, threading, warnings
import foldline

url, store_url = sys.argv[1:]

def send_turn(sender):
    body = {"model": "m", "messages": [{"role": "user", "content": sender}]}
    print(sender, client.post(url, json=body).status_code, flush=True)

def send_after_main_thread():
    threading.main_thread().join()
    send_turn("thread")

atexit.register(send_turn, "exit")
# With a detector, every turn needs a worker thread.
client = foldline.http_client({"store": {"url": store_url}} if store_url else None, detectors=[lambda text: []])
body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
unfinished_stream = client.send(client.build_request("POST", url, json=body), stream=True)
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
if os.fork() == 0:
    send_turn("child")
    atexit.unregister(send_turn)
    sys.exit()
os.wait()
send_turn("parent")
threading.Thread(target=send_after_main_thread).start()
"""

PREFETCH_PROGRAM = """
import sys, foldline

client = foldline.http_client({"fold": {"budget": 3000}})
messages = []
while len(messages) < 100 and "Stop" not in str(messages[-1:]):
    messages.append({"role": "user", "content": "word " * 100})
    messages.append(client.post(sys.argv[1], json={"model": "m", "messages": messages}).json()["choices"][0]["message"])
"""

BLOCKED_TRANSPORT_PROGRAM = """
import sys, threading, httpx2, foldline

request_started = threading.Event()

def block_forever(request):
    request_started.set()
    threading.Event().wait()

def send_turn():
    try:
        client.post(sys.argv[1], json={"model": "m", "messages": [{"role": "user", "content": "Hello"}]})
    except foldline.FoldlineError:
        pass

client = foldline.http_client(transport=httpx2.MockTransport(block_forever))
threading.Thread(target=send_turn, daemon=True).start()
request_started.wait()
"""


def run_program(source, *arguments):
    """Run `source` with warnings as errors, check that it exits cleanly, and return its output."""
    command = [sys.executable, "-W", "error", "-c", source, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stderr == ""
    assert result.returncode == 0
    return result.stdout


def count_open_files():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("action", ["close stream", "drop stream", "close client"])
def test_abandoned_stream_is_cancelled_upstream(provider, action):
    provider.enqueue_replies(Reply("word " * 50, stall_seconds=30))
    instance = foldline.Foldline()
    client = create_openai_client(provider.url, instance.http_client())
    stream = client.chat.completions.create(**SECRET_REQUEST, stream=True)
    next(stream)
    if action == "close stream":
        stream.close()
    elif action == "close client":
        client.close()
    else:
        del stream
        gc.collect()
    wait_until(lambda: provider.turns[0].disconnected)
    wait_until(lambda: list_turn_statuses(instance.store) == ["interrupted"])


def test_cancelled_task_cancels_its_request(provider):
    async def start_and_cancel_request():
        client = create_openai_client(provider.url, foldline.async_http_client())
        task = asyncio.create_task(client.chat.completions.create(**SECRET_REQUEST))
        await asyncio.to_thread(wait_until, lambda: provider.turns)
        task.cancel()

    provider.enqueue_replies(Reply("Late.", delay_seconds=30))
    asyncio.run(start_and_cancel_request())
    wait_until(lambda: provider.turns[0].disconnected)


def test_blocking_response_after_cancellation_is_closed(provider):
    request_started = threading.Event()
    client_closed = threading.Event()
    late_response = httpx2.Response(200, content=iter([b"{}"]))

    def respond_after_close(request):
        request_started.set()
        client_closed.wait(10)
        return late_response

    client = foldline.http_client(transport=httpx2.MockTransport(respond_after_close))
    with ThreadPoolExecutor() as executor:
        future = executor.submit(client.post, provider.url + API_PATHS["chat"], json=SECRET_REQUEST)
        assert request_started.wait(10)
        client.close()
        assert isinstance(future.exception(10), foldline.errors.Unavailable)
    client_closed.set()
    wait_until(lambda: late_response.is_closed)


def test_callers_context_reaches_functions_and_transport(provider):
    request_id = ContextVar("request_id")
    observed_ids = {"detector": set(), "shield": set(), "transport": set()}

    def record_detector_context(text):
        observed_ids["detector"].add(request_id.get(None))
        return []

    def record_shield_context(text):
        observed_ids["shield"].add(request_id.get(None))
        return False

    class RecordingTransport(httpx2.HTTPTransport):
        def handle_request(self, request):
            observed_ids["transport"].add(request_id.get(None))
            return super().handle_request(request)

    http_client = foldline.http_client(
        detectors=[record_detector_context], shields=[record_shield_context], transport=RecordingTransport()
    )
    client = create_openai_client(provider.url, http_client)
    for value in ("first", "second"):
        with request_id.set(value):
            client.chat.completions.create(**build_body("chat", [f"The {value} message."]))
    assert observed_ids == {name: {"first", "second"} for name in observed_ids}


def test_streamed_turns_reuse_connections(provider, api):
    client_addresses = set()

    class RecordingTransport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            response = await super().handle_async_request(request)
            client_addresses.add(response.extensions["network_stream"].get_extra_info("client_addr"))
            return response

    agent = create_agent(provider, api, stream=True, transport=RecordingTransport())
    for _ in range(8):
        agent.send_message("Hello")
    assert len(client_addresses) <= 4  # a turn may start before the previous one has released its connection


def test_one_client_serves_many_threads(provider):
    thread_count = 18
    provider.on_turn = echo_placeholders
    client = foldline.http_client()

    def run_conversation(seed):
        agent = Agent(API_NAMES[seed % len(API_NAMES)], provider.url, stream=seed % 2 == 1, http_client=client)
        return [agent.send_message(f"Use {generate_secret(seed=seed)}").text for _ in range(2)]

    with ThreadPoolExecutor(thread_count) as executor:
        reply_texts = list(executor.map(run_conversation, range(thread_count)))
    assert reply_texts == [[generate_secret(seed=seed)] * 2 for seed in range(thread_count)]


def test_clients_work_inside_and_across_event_loops(provider):
    suffix = " word" * 200
    provider.on_turn = lambda request: echo_placeholders(request) + suffix
    async_client = create_openai_client(provider.url, foldline.async_http_client())
    sync_client = create_openai_client(provider.url)

    async def fetch_reply_texts():
        async_reply, stream = await asyncio.gather(
            async_client.chat.completions.create(**SECRET_REQUEST),
            async_client.chat.completions.create(**SECRET_REQUEST, stream=True),
        )
        streamed_text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
        sync_reply = sync_client.chat.completions.create(**SECRET_REQUEST)
        return [streamed_text, async_reply.choices[0].message.content, sync_reply.choices[0].message.content]

    for _ in range(3):
        assert asyncio.run(fetch_reply_texts()) == [SECRET + suffix] * 3
    asyncio.run(async_client.close())


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files in /proc")
def test_dropped_clients_leak_no_threads_or_sockets(provider):
    def use_and_drop_clients(client_count):
        for _ in range(client_count):
            response = foldline.http_client(verify=False).post(provider.url + API_PATHS["chat"], json=SECRET_REQUEST)
            assert response.status_code == 200
        del response
        gc.collect()

    provider.enqueue_replies(*["Yes."] * 21)
    use_and_drop_clients(1)
    initial_thread_count = threading.active_count()
    initial_file_count = count_open_files()
    use_and_drop_clients(20)
    wait_until(lambda: count_open_files() <= initial_file_count)
    assert threading.active_count() <= initial_thread_count + MAX_WORKER_THREADS


def test_dropped_client_is_collected_after_failed_request(provider):
    def refuse_connection(request):
        raise httpx2.ConnectError("refused")

    def is_instance_collected():
        gc.collect()
        return instance_reference() is None

    client = foldline.http_client(transport=httpx2.MockTransport(refuse_connection))
    instance_reference = weakref.ref(client.foldline)
    with pytest.raises(httpx2.ConnectError):
        client.post(provider.url + API_PATHS["chat"], json=SECRET_REQUEST)
    del client
    wait_until(is_instance_collected, timeout=5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("is_durable", [False, True])
def test_client_works_after_fork_and_during_exit(provider, is_durable, tmp_path):
    provider.enqueue_replies(Reply("word " * 50, stall_seconds=300))
    store_url = f"sqlite:///{tmp_path}/record.db" if is_durable else ""
    output = run_program(FORK_AND_EXIT_PROGRAM, provider.url + API_PATHS["chat"], store_url)
    assert output.splitlines() == ["child 200", "parent 200", "thread 200", "exit 200"]


def test_exit_closes_idle_connection_and_cancels_prefetch(provider):
    provider.on_summary = lambda request: Reply("Late.", delay_seconds=300)
    provider.on_turn = lambda request: Reply("Stop." if provider.summaries else "Go on.", delay_seconds=0.01)
    run_program(PREFETCH_PROGRAM, provider.url + API_PATHS["chat"])
    wait_until(lambda: provider.summaries[0].disconnected)


def test_blocked_transport_does_not_prevent_exit(provider):
    assert run_program(BLOCKED_TRANSPORT_PROGRAM, provider.url + API_PATHS["chat"]) == ""


def test_large_in_memory_record_keeps_masked_values(provider, monkeypatch):
    monkeypatch.setattr(retention, "IN_MEMORY_INTERVAL_SECONDS", 0.01)
    provider.on_turn = echo_placeholders
    with foldline.http_client() as client:
        store = client.foldline.store
        agents = [Agent("chat", provider.url, http_client=client) for _ in range(4)]
        for seed, agent in enumerate(agents):
            with foldline.mask_values(customer_id=f"C-8841{seed}"):
                agent.send_message(f"Use {generate_secret(seed=seed)} for C-8841{seed}")
        age_conversations(store, SECONDS_PER_DAY)

        monkeypatch.setattr(retention, "MAX_IN_MEMORY_BYTES", 0)
        wait_until(lambda: temporary_file.measure_memory_bytes(store.database) == 0)

        provider.on_turn = lambda request: request.items[-2]["content"]
        reply = agents[0].send_message("Again, for C-88410?")
        assert SECRET in reply.text
        assert "C-88410" in reply.text
        assert not any("C-8841" in request.text for request in provider.requests)
        assert len(list_turn_statuses(store)) == 5


def test_record_stays_in_memory_if_temporary_file_fails(provider, monkeypatch):
    with foldline.http_client() as client:
        agent = Agent("chat", provider.url, http_client=client)
        agent.send_message("Hello")
        store = client.foldline.store
        monkeypatch.setattr(temporary_file, "_TEMPORARY_DATABASE_PATH", os.path.join(os.devnull, "absent"))

        with pytest.raises(DiskError):
            temporary_file.move_to_temporary_file(store.database)

        agent.send_message("Again")
        assert len(list_turn_statuses(store)) == 2


def test_durable_store_applies_retention(provider, tmp_path):
    store_settings = {"url": f"sqlite:///{tmp_path}/record.db"}
    with foldline.Foldline({"store": store_settings}) as instance:
        create_openai_client(provider.url, instance.http_client()).chat.completions.create(**SECRET_REQUEST)
        age_conversations(instance.store, 2 * SECONDS_PER_DAY)
        assert list_turn_statuses(instance.store)
        with foldline.Foldline({"store": store_settings | {"retention_days": 1}}):
            wait_until(lambda: not list_turn_statuses(instance.store))


def test_import_loads_no_other_module():
    source = "import sys; before = set(sys.modules); import foldline; print(*set(sys.modules) - before)"
    assert run_program(source) == "foldline\n"


def test_public_names_resolve():
    for name in foldline.__all__:
        assert getattr(foldline, name).__name__.endswith(name)
    assert not hasattr(foldline, "absent")


def test_closing_waits_for_query_on_in_memory_connection():
    instance = foldline.Foldline()
    closing_thread = threading.Thread(target=instance.store.close)
    with instance, instance.store.database.open_writer() as connection:
        closing_thread.start()
        closing_thread.join(0.05)
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1
    closing_thread.join()
