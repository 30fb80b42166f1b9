"""Uploads and batches through the official SDKs, in the gateway and the library."""

import asyncio
import hashlib
import json
import re
from io import BytesIO
from zipfile import ZipFile

import anthropic
import openai
import pytest

import foldline
from foldline.engine import spool
from foldline.engine.files import texts
from foldline.engine.files.archives import restore_archive
from foldline.redact import find_placeholders
from foldline.store import upload_parts
from foldline.store.keys import create_key
from foldline.wire import splitting
from tests.kit import DEFAULT_MODEL, generate_secret, get_http_client
from tests.support.cli import run_command
from tests.support.file_provider import FileProvider, get_prompt
from tests.support.office import build_archive, build_docx
from tests.support.pdfs import build_pdf

KEY = generate_secret()
EMAIL = generate_secret("email")
REFUSAL = "That is not allowed."
SHIELDS = [{"name": "words", "kind": "pattern", "pattern": "forbidden", "refusal": REFUSAL}]
PROMPTS = {"secret": f"Use {KEY}", "blocked": "a forbidden word", "plain": "Hello"}


@pytest.fixture
def provider():
    with FileProvider() as server:
        yield server
        server.shutdown()


def create_clients(url, http_client=None, api_key="made-up"):
    options = {"api_key": api_key, "max_retries": 0, "http_client": http_client or get_http_client()}
    return openai.OpenAI(base_url=f"{url}/v1", **options), anthropic.Anthropic(base_url=url, **options)


@pytest.fixture(params=["gateway", "library"])
def clients(request, provider, start_gateway):
    """An OpenAI client and an Anthropic client."""
    if request.param == "gateway":
        yield create_clients(start_gateway(shields=SHIELDS).url)
    else:
        with foldline.http_client({"shields": SHIELDS}, trust_env=False, verify=False) as http_client:
            yield create_clients(provider.url, http_client)


def build_request(prompt):
    return {"model": DEFAULT_MODEL, "max_tokens": 50, "messages": [{"role": "user", "content": prompt}]}


def encode_lines(prompts, url="/v1/chat/completions"):
    lines = []
    for custom_id, prompt in prompts.items():
        body = build_request(prompt) if "chat" in url else {"model": DEFAULT_MODEL, "input": prompt}
        lines.append(json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}))
    return "\r\n\r\n".join(lines).encode("utf-8-sig")


def create_openai_batch(client, prompts, url="/v1/chat/completions", **fields):
    file = client.files.create(file=("batch.jsonl", encode_lines(prompts, url)), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h", **fields)


def download_replies(client, batch):
    results = list(map(json.loads, client.files.content(batch.output_file_id).text.splitlines()))
    assert len(results) == batch.request_counts.total
    return {result["custom_id"]: result["response"]["body"] for result in results}


def download_texts(client, batch):
    return {name: reply["choices"][0]["message"]["content"] for name, reply in download_replies(client, batch).items()}


def run_anthropic_batch(client, prompts):
    requests = [{"custom_id": custom_id, "params": build_request(prompt)} for custom_id, prompt in prompts.items()]
    batch = client.messages.batches.create(requests=requests)
    assert batch.request_counts.succeeded == len(prompts)
    return {line.custom_id: line.result.message.content[0].text for line in client.messages.batches.results(batch.id)}


@pytest.mark.parametrize("prompts", [PROMPTS, {"blocked": "forbidden"}], ids=["mixed", "all_blocked"])
def test_batch_is_masked_screened_and_restored(clients, provider, prompts):
    expected = prompts | {"blocked": REFUSAL}
    assert download_texts(clients[0], create_openai_batch(clients[0], prompts)) == expected
    assert run_anthropic_batch(clients[1], prompts) == expected
    assert KEY.encode() not in provider.received
    assert b"forbidden" not in provider.received


def test_responses_batch_with_values_in_custom_id_and_metadata(clients, provider):
    batch = create_openai_batch(clients[0], {EMAIL: f"Use {KEY}"}, "/v1/responses", metadata={"owner": EMAIL})
    assert batch.metadata == {"owner": EMAIL}
    assert download_replies(clients[0], batch)[EMAIL]["output"][0]["content"][0]["text"] == f"Use {KEY}"
    assert EMAIL.encode() not in provider.received


def test_named_value_is_masked_in_ids_and_batch_metadata(clients, provider):
    header = {"x-foldline-values": '{"member": "MB-77Q1"}'}
    content = encode_lines({"job-MB-77Q1": "Hello"})
    file = clients[0].files.create(file=("batch.jsonl", content), purpose="batch", extra_headers=header)
    metadata = {"id": "MB-77Q1", "member_id": "MB-77Q1", "note": "for MB-77Q1"}
    batch = clients[0].batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h", metadata=metadata
    )
    assert batch.metadata == metadata
    assert download_texts(clients[0], batch) == {"job-MB-77Q1": "Hello"}
    clients[1].messages.create(**build_request("Hi"), metadata={"user_id": "MB-77Q1"}, extra_headers=header)
    assert b"MB-77Q1" not in provider.received


@pytest.mark.parametrize("blocked_count", [1, 2])
def test_masked_custom_id_stays_valid_for_anthropic(clients, provider, blocked_count):
    client = clients[1].with_options(default_headers={"x-foldline-values": '{"member": "MB-77Q1"}'})
    custom_ids = [f"MB-77Q1-{index}".ljust(64, "a") for index in range(2)]
    prompts = dict.fromkeys(custom_ids, "Hello") | dict.fromkeys(custom_ids[:blocked_count], "forbidden")
    expected = prompts | dict.fromkeys(custom_ids[:blocked_count], REFUSAL)
    assert run_anthropic_batch(client, prompts) == expected
    [sent_id] = re.findall(rb'"custom_id":"(.*?)"', provider.received)
    assert re.fullmatch(rb"[\w-]{1,64}", sent_id)
    assert b"MB-77Q1" not in provider.received


def test_key_that_wraps_across_pdf_pages_is_masked_and_restored(clients, provider):
    file = clients[0].files.create(file=("a.pdf", build_pdf(f"Use {KEY[:20]}", KEY[20:])), purpose="user_data")
    assert KEY[:20].encode() not in provider.received
    assert KEY[20:].encode() not in provider.received
    assert clients[0].files.content(file.id).text.endswith(f"Use {KEY[:20]}\n[Page 2]\n{KEY[20:]}\n")


def test_embeddings_batch_is_masked(clients, provider):
    create_openai_batch(clients[0], {"a": f"Use {KEY}"}, "/v1/embeddings")
    assert b"Use ZFL_" in provider.received


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (encode_lines({"a": "Hello"}) + b"\n{" + KEY.encode() + b"\n", 400, "line 2 of the batch"),
        (encode_lines({"a": KEY}, "/v1/completions"), 403, "not a route"),
    ],
    ids=["invalid_json", "unknown_route"],
)
def test_invalid_batch_is_not_sent(clients, provider, content, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as raised:
        clients[0].files.create(file=("batch.jsonl", content), purpose="batch")
    assert raised.value.status_code == status
    assert not provider.received


@pytest.mark.parametrize("charset", ["utf-8", "utf-16", "latin-1"])
def test_text_file_is_masked_and_restored(clients, provider, charset):
    content = f"é\r\nkey: {KEY}\r\n".encode(charset)
    file = clients[1].beta.files.upload(file=(f"{EMAIL}.txt", content, "text/plain"))
    assert file.filename == f"{EMAIL}.txt"
    assert EMAIL.encode() not in provider.received
    assert "key: ZFL_" in provider.contents[file.id].decode(charset)
    assert clients[1].beta.files.download(file.id).read() == content


def test_value_from_later_section_is_masked_in_earlier_section(start_gateway, provider):
    password = "Zq8" + "vLm2Xr7pTk"
    content = f"log in with {password}\n" + "a line of text\n" * 60_000 + f'password = "{password}"\n'
    client, _ = create_clients(start_gateway().url)
    file = client.files.create(file=("log.txt", content.encode()), purpose="user_data")
    assert password.encode() not in provider.received
    assert client.files.content(file.id).text == content


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("\ufeffid,passport,line 2\r\n", "7,NK{},late\r\n"),
        ("a\tb\n1\t2\n[Sheet: Data]\nYear\t2024\nid\tnote\tpassport\n", "7\tlate\tNK{}\n8\tlate\nnone\tlate\tnone\n"),
        ("# Title\n\n| id | passport |\n|---|---|\n", "| 7 | NK{} |\n"),
        ("", '{{\n"type": "passport",\n"number": "NK{}"\n}},\n'),
    ],
    ids=["csv", "second_sheet", "markdown", "json"],
)
def test_label_applies_to_later_sections(start_gateway, provider, monkeypatch, header, row):
    monkeypatch.setattr(splitting, "_SECTION_CHARACTERS", 200)
    for module in (splitting, texts):
        monkeypatch.setattr(module, "MIN_SPLIT_CHARACTERS", 400)
    monkeypatch.setattr(spool, "CHUNK_BYTES", 200)
    content = (header + "".join(map(row.format, range(4_000_000, 4_000_200)))).encode()
    client, _ = create_clients(start_gateway().url)
    file = client.files.create(file=("export.txt", content), purpose="user_data")
    assert b"NK4" not in provider.received
    assert client.files.content(file.id).content == content


def test_pdf_is_replaced_only_if_it_has_finding(clients, provider):
    content = build_pdf("Quarterly results")
    file = clients[0].files.create(file=("a.pdf", content), purpose="user_data")
    assert provider.contents[file.id] == content
    file = clients[0].files.create(file=("a.pdf", build_pdf(f"The key is {KEY}")), purpose="user_data")
    assert (file.filename, file.mime_type) == ("a.txt", "text/plain")
    assert b"The key is ZFL_" in provider.contents[file.id]


@pytest.mark.parametrize(
    "content", [b"a forbidden word", build_pdf("forbidden"), b"\x1f\x8b\x08\x00"], ids=["text", "pdf", "gzip"]
)
def test_blocked_or_unscannable_file_returns_403(clients, provider, content):
    with pytest.raises(openai.PermissionDeniedError):
        clients[0].files.create(file=("a", content), purpose="user_data")
    assert not provider.received


def ask_about_file(client, file_id):
    prompt = [{"type": "file", "file": {"file_id": file_id}}]
    return client.chat.completions.create(**build_request(prompt)).choices[0].message.content


def test_short_value_of_referenced_file_is_masked_in_same_prompt(clients, provider):
    password = "Xk7" + "pqz"
    file = clients[0].files.create(file=("a.txt", f"DB_PASSWORD={password}".encode()), purpose="user_data")
    provider.build_output = lambda body: "Yes."
    prompt = [{"type": "file", "file": {"file_id": file.id}}, {"type": "text", "text": f"Is it {password}?"}]
    clients[0].chat.completions.create(**build_request(prompt))
    create_openai_batch(clients[0], {"a": prompt})
    assert password.encode() not in provider.received


def test_turn_restores_values_of_referenced_file(clients, provider):
    file = clients[0].files.create(file=("a.txt", f"key: {KEY}".encode()), purpose="user_data")
    provider.build_output = lambda body: " ".join(find_placeholders(provider.contents[file.id].decode()))
    assert ask_about_file(clients[0], file.id) == KEY


def test_reply_shield_replaces_result(start_gateway):
    _, client = create_clients(start_gateway(shields=[SHIELDS[0] | {"on": ["reply"]}]).url)
    assert run_anthropic_batch(client, PROMPTS) == PROMPTS | {"blocked": REFUSAL}


def test_results_survive_restart_and_deletion_of_input(database_url, start_gateway):
    gateway = start_gateway()
    client, _ = create_clients(gateway.url)
    batch = create_openai_batch(client, PROMPTS)
    client.files.delete(batch.input_file_id)
    gateway.restart_server()
    client, _ = create_clients(gateway.url)
    assert download_texts(client, client.batches.retrieve(batch.id)) == PROMPTS
    assert KEY.encode() not in gateway.read_database_bytes()


def test_tenant_cannot_reach_objects_of_another(start_gateway, monkeypatch):
    monkeypatch.setenv("OPERATOR_KEY", "made-up")
    gateway = start_gateway(upstream={"openai_key_env": "OPERATOR_KEY", "anthropic_key_env": "OPERATOR_KEY"})
    owner, other = (create_clients(gateway.url, api_key=create_key(gateway.store, name, name)) for name in "ab")
    batch = create_openai_batch(owner[0], PROMPTS)
    inline_batch = owner[1].messages.batches.create(requests=[{"custom_id": "a", "params": build_request("Hello")}])
    assert inline_batch.results_url.startswith(gateway.url)
    vector_store = owner[0].vector_stores.create()
    upload = owner[0].uploads.create(bytes=1, filename="a.txt", mime_type="text/plain", purpose="user_data")
    operations = [
        lambda: other[0].vector_stores.search(vector_store.id, query="a"),
        lambda: other[0].vector_stores.create(file_ids=[batch.input_file_id]),
        lambda: search_vector_store(other[0], vector_store.id),
        lambda: other[0].uploads.parts.create(upload.id, data=b"a"),
        lambda: other[0].files.content(batch.output_file_id),
        lambda: other[0].files.delete(batch.input_file_id),
        lambda: other[0].batches.cancel(batch.id),
        lambda: other[0].batches.create(input_file_id=batch.input_file_id, endpoint="", completion_window="24h"),
        lambda: other[1].messages.batches.results(inline_batch.id),
        lambda: ask_about_file(other[0], batch.output_file_id),
    ]
    for operation in operations:
        with pytest.raises((openai.NotFoundError, anthropic.NotFoundError)):
            operation()
    own_file = other[0].files.create(file=("a.txt", b"Hello"), purpose="user_data")
    assert [file.id for file in other[0].files.list(limit=1)] == [own_file.id]


def create_library_clients(provider, config=None):
    return create_clients(provider.url, foldline.http_client(config, trust_env=False, verify=False))


def test_new_default_library_client_restores_results_and_files(provider, home_directory):
    first, first_anthropic = create_library_clients(provider)
    batch = create_openai_batch(first, PROMPTS)
    file = first.files.create(file=("a.txt", f"key: {KEY}".encode()), purpose="user_data")
    requests = [{"custom_id": "a", "params": build_request(KEY)}]
    inline_batch = first_anthropic.messages.batches.create(requests=requests)
    first.close()

    second, second_anthropic = create_library_clients(provider)
    assert download_texts(second, second.batches.retrieve(batch.id)) == PROMPTS
    (result,) = second_anthropic.messages.batches.results(inline_batch.id)
    assert result.result.message.content[0].text == KEY
    provider.build_output = lambda body: " ".join(find_placeholders(provider.contents[file.id].decode()))
    assert ask_about_file(second, file.id) == KEY
    assert not any(KEY.encode() in path.read_bytes() for path in home_directory.iterdir())


def test_library_without_usable_home_reports_error(provider, monkeypatch, tmp_path):
    batch = create_openai_batch(create_library_clients(provider)[0], PROMPTS)
    monkeypatch.setenv("FOLDLINE_HOME", str(tmp_path / "other"))
    with pytest.raises(openai.NotFoundError, match="another `FOLDLINE_HOME`"):
        create_library_clients(provider)[0].files.content(batch.output_file_id)
    (tmp_path / "file").touch()
    monkeypatch.setenv("FOLDLINE_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(openai.APIStatusError, match="need a durable record"):
        create_openai_batch(create_library_clients(provider)[0], PROMPTS)


def test_turn_with_unknown_file_creates_no_record(provider, home_directory):
    provider.build_output = lambda body: "OK"
    assert ask_about_file(create_library_clients(provider)[0], "file_unknown") == "OK"
    assert not (home_directory / "record.db").exists()


def test_known_value_spreads_between_lines_and_turns_but_word_does_not(clients, provider):
    password = "Zq8" + "vLm2Xr7pTk"
    prompts = {"a": f"log in with {password}", "b": f'password = "{password}"', "c": 'password = "marmalade"'}
    prompts["d"] = "Toast with marmalade"
    assert download_texts(clients[0], create_openai_batch(clients[0], prompts)) == prompts
    clients[0].chat.completions.create(**build_request(f"Try {password}"))
    assert password.encode() not in provider.received
    assert provider.received.count(b"marmalade") == 1
    assert b"Toast with marmalade" in provider.received


def test_half_written_last_line_is_omitted(clients):
    content = encode_lines({"a": KEY}) + b'\n{"custom_id": "b", "bo'
    file = clients[0].files.create(file=("batch.jsonl", content), purpose="batch")
    assert get_prompt(json.loads(clients[0].files.content(file.id).text)["body"]) == KEY


def test_office_document_is_replaced_only_if_it_has_finding(clients, provider):
    content = build_docx("Quarterly results")
    file = clients[0].files.create(file=(EMAIL, content), purpose="user_data")
    assert provider.contents[file.id] == content
    assert EMAIL.partition("@")[0].encode() not in provider.received
    file = clients[0].files.create(file=("a.docx", build_docx(f"The key is {KEY}")), purpose="user_data")
    assert file.filename == "a.txt"
    assert b"The key is ZFL_" in provider.contents[file.id]


def test_async_clients_mask_named_values(provider):
    prompts = {"a": "Order of Zorblax Quin"}

    async def run_batches():
        async with foldline.async_http_client(trust_env=False, verify=False) as http_client:
            client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="a", http_client=http_client)
            other = anthropic.AsyncAnthropic(base_url=provider.url, api_key="a", http_client=http_client)
            with foldline.mask_values(person="Zorblax Quin"):
                file = await client.files.create(file=("a.jsonl", encode_lines(prompts)), purpose="batch")
                await client.files.create(file=("a.txt", prompts["a"].encode()), purpose="user_data")
                requests = [{"custom_id": "a", "params": build_request(prompts["a"])}]
                batch = await other.messages.batches.create(requests=requests)
            results = [line async for line in await other.messages.batches.results(batch.id)]
            return (await client.files.content(file.id)).text, results[0].result.message.content[0].text

    assert all(prompts["a"] in text for text in asyncio.run(run_batches()))
    assert b"Zorblax" not in provider.received


@pytest.mark.parametrize("interface", ["gateway", "library"])
def test_azure_batch_is_masked_and_restored(provider, start_gateway, interface):
    url = start_gateway().url if interface == "gateway" else provider.url
    http_client = get_http_client() if interface == "gateway" else foldline.http_client(trust_env=False, verify=False)
    client = openai.AzureOpenAI(azure_endpoint=url, api_key="a", api_version="2024-10-21", http_client=http_client)
    assert download_texts(client, create_openai_batch(client, PROMPTS, "/chat/completions")) == PROMPTS
    assert KEY.encode() not in provider.received


def test_value_that_spans_upload_parts_is_masked(clients, provider):
    content = encode_lines(PROMPTS)
    upload = clients[0].uploads.upload_file_chunked(
        file=content,
        filename="a.jsonl",
        bytes=len(content),
        mime_type="text/jsonl",
        purpose="batch",
        part_size=content.index(KEY.encode()) + 9,
        md5=hashlib.md5(content).hexdigest(),
    )
    batch = clients[0].batches.create(input_file_id=upload.file.id, endpoint="", completion_window="24h")
    assert download_texts(clients[0], batch) == PROMPTS | {"blocked": REFUSAL}
    assert KEY[9:].encode() not in provider.received


def test_value_named_with_upload_part_is_masked(clients, provider):
    uploads = clients[0].uploads
    upload_id = uploads.create(bytes=5, filename="a.txt", mime_type="text/plain", purpose="user_data").id
    part = uploads.parts.create(upload_id, data=b"QX-51", extra_headers={"x-foldline-values": '{"order": "QX-51"}'})
    file = uploads.complete(upload_id, part_ids=[part.id]).file
    assert clients[0].files.content(file.id).text == "QX-51"
    assert b"QX-51" not in provider.received


def test_unfinished_upload_is_validated_encrypted_and_expires(database_url, start_gateway, provider, monkeypatch):
    gateway = start_gateway()
    uploads = create_clients(gateway.url)[0].uploads
    fields = {"bytes": len(KEY), "filename": "a.txt", "mime_type": "text/plain", "purpose": "user_data"}
    upload_id = uploads.create(**fields).id
    part_id = uploads.parts.create(upload_id, data=KEY.encode()).id
    assert KEY.encode() not in gateway.read_database_bytes()
    for part_ids, md5, cause in [([part_id] * 2, "", "`bytes` was"), ([part_id], "0", "`md5`"), (["a"], "", "not a")]:
        with pytest.raises(openai.BadRequestError, match=cause):
            uploads.complete(upload_id, part_ids=part_ids, md5=md5)
    monkeypatch.setattr(upload_parts, "UPLOAD_LIFETIME_SECONDS", -1)
    assert uploads.cancel(uploads.create(**fields).id).status == "cancelled"
    with pytest.raises(openai.NotFoundError):
        uploads.complete(upload_id, part_ids=[part_id])
    assert not provider.received


def search_vector_store(client, vector_store_id, items="Which key?"):
    tools = [{"type": "file_search", "vector_store_ids": [vector_store_id]}]
    return client.responses.create(model=DEFAULT_MODEL, input=items, tools=tools).output_text


def test_file_search_restores_values_of_file_attached_between_turns(clients, provider):
    client = clients[0]
    vector_store = client.vector_stores.create()
    items = [{"role": "user", "content": "Which key?"}]
    items.append({"role": "assistant", "content": search_vector_store(client, vector_store.id, items)})
    file = client.files.create(file=("a.txt", f"key: {KEY}".encode()), purpose="assistants")
    client.vector_stores.files.create(vector_store.id, file_id=file.id)
    provider.build_output = lambda body: " ".join(find_placeholders(provider.contents[file.id].decode()))
    assert search_vector_store(client, vector_store.id, [*items, {"role": "user", "content": "And now?"}]) == KEY


def test_vector_store_restores_values_of_attached_file(clients, provider):
    client = clients[0]
    file = client.files.create(file=("a.txt", f"key: {KEY}".encode()), purpose="assistants")
    vector_store = client.vector_stores.create(name=f"Notes of {EMAIL}")
    assert vector_store.name == f"Notes of {EMAIL}"
    client.vector_stores.files.create(vector_store.id, file_id=file.id)
    provider.build_output = lambda body: " ".join(find_placeholders(provider.contents[file.id].decode()))
    assert search_vector_store(client, vector_store.id) == KEY
    assert client.vector_stores.search(vector_store.id, query=KEY).data[0].content[0].text == KEY
    assert KEY.encode() not in provider.received
    assert EMAIL.encode() not in provider.received


def test_generated_file_is_restored_but_id_from_model_is_not_accepted(clients, provider):
    foreign_id = provider.add_object("file", b"of another user")["id"]

    def run_code(body):
        output = {"type": "bash_code_execution_output", "file_id": foreign_id}
        generated = output | {"file_id": provider.add_object("file", get_prompt(body).encode())["id"]}
        result = {"type": "bash_code_execution_result", "content": [generated]}
        return [
            {"type": "bash_code_execution_tool_result", "tool_use_id": "a", "content": result},
            {"type": "tool_use", "id": "b", "name": "read", "input": output},
        ]

    provider.build_output = run_code
    message = clients[1].messages.create(**build_request(f"Write {KEY}"))
    files = clients[1].beta.files
    assert files.download(message.content[0].content.content[0].file_id).read() == f"Write {KEY}".encode()
    batch = clients[1].messages.batches.create(requests=[{"custom_id": "a", "params": build_request(EMAIL)}])
    (line,) = clients[1].messages.batches.results(batch.id)
    assert files.download(line.result.message.content[0].content.content[0].file_id).read() == EMAIL.encode()
    with pytest.raises(anthropic.NotFoundError):
        files.download(foreign_id)


def test_generated_office_document_is_restored(clients, provider):
    image = b"\x89PNG\r\n\x1a\n\0"

    def run_code(body):
        content = build_archive({"word/document.xml": f"<w:t>{get_prompt(body)}</w:t>", "word/media/a.png": image})
        generated = {"type": "bash_code_execution_output", "file_id": provider.add_object("file", content)["id"]}
        result = {"type": "bash_code_execution_result", "content": [generated]}
        return [{"type": "bash_code_execution_tool_result", "tool_use_id": "a", "content": result}]

    provider.build_output = run_code
    message = clients[1].messages.create(**build_request(EMAIL))
    file_id = message.content[0].content.content[0].file_id
    with ZipFile(BytesIO(clients[1].beta.files.download(file_id).read())) as archive:
        assert archive.read("word/document.xml").decode() == f"<w:t>{EMAIL}</w:t>"
        assert archive.read("word/media/a.png") == image
    assert EMAIL.encode() not in provider.received

    for content in [build_docx("No placeholder"), provider.contents[file_id][:-30]]:
        provider.contents[file_id] = content
        assert clients[1].beta.files.download(file_id).read() == content


def test_restored_value_is_escaped_only_in_xml_members():
    placeholder = "ZFL_ADDRESS_0123456789ab"
    content = restore_archive(build_archive({"a.xml": placeholder, "a.csv": placeholder}), {placeholder: 'Rue "É" & 5'})
    with ZipFile(BytesIO(content)) as archive:
        assert archive.read("a.xml").decode() == "Rue &quot;É&quot; &amp; 5"
        assert archive.read("a.csv").decode() == 'Rue "É" & 5'


def test_container_file_is_restored(clients, provider):
    def run_code(body):
        file_id = provider.add_object("cfile", get_prompt(body).encode())["id"]
        citation = {"type": "container_file_citation", "container_id": "box", "file_id": file_id}
        return [{"type": "output_text", "text": "Done", "annotations": [citation]}]

    provider.build_output = run_code
    (citation,) = clients[0].responses.create(model=DEFAULT_MODEL, input=KEY).output[0].content[0].annotations
    assert clients[0].containers.files.content.retrieve(citation.file_id, container_id="box").text == KEY


def test_topic_shield_judges_masked_lines(start_gateway, provider):
    shield = {"name": "topic", "kind": "topic", "model": "judge", "prompt": "No zebras.", "refusal": REFUSAL}

    def build_output(body):
        if body["model"] != "judge":
            return get_prompt(body)
        return "BLOCK" if "forbidden" in json.dumps(body) else "ALLOW"

    provider.build_output = build_output
    clients = create_clients(start_gateway(shields=[shield]).url)
    assert download_texts(clients[0], create_openai_batch(clients[0], PROMPTS)) == PROMPTS | {"blocked": REFUSAL}
    assert run_anthropic_batch(clients[1], PROMPTS) == PROMPTS | {"blocked": REFUSAL}
    assert KEY.encode() not in provider.received


def test_report_has_values_and_shield_actions_of_uploads(start_gateway, capsys, monkeypatch):
    log_shield = {"name": "trial", "kind": "pattern", "pattern": "Hello", "mode": "log", "on": ["user", "reply"]}
    client, _ = create_clients(start_gateway(shields=[*SHIELDS, log_shield]).url)
    batch = create_openai_batch(client, PROMPTS)
    client.files.create(file=("a.txt", f"Hello {EMAIL}".encode()), purpose="user_data")
    with pytest.raises(openai.PermissionDeniedError):
        client.files.create(file=("b.txt", b"forbidden"), purpose="user_data")
    client.files.create(file=("a.png", b"\x89PNG"), purpose="vision")
    for _ in range(2):
        assert "upload a.txt" in run_command(capsys, monkeypatch, "report").stdout
        assert download_texts(client, batch)["plain"] == "Hello"
    report = run_command(capsys, monkeypatch, "report", "--json").parse_json()
    assert sorted(value["source"] for value in report["values"]) == ["a.txt", "batch.jsonl"]
    assert report["unscanned_images"] == 1
    assert not any(value["sent_unmasked"] for value in report["values"])
    assert {(row["shield"], row["action"], row["turns"]) for row in report["blocks"]} == {
        ("words", "blocked", 2),
        ("trial", "flagged", 3),
    }


def test_results_survive_export_and_import(start_gateway, capsys, monkeypatch, tmp_path):
    client, _ = create_clients(start_gateway(shields=SHIELDS).url)
    batch = create_openai_batch(client, PROMPTS)
    export_path = tmp_path / "export.jsonl"
    export_path.write_text(run_command(capsys, monkeypatch, "export").stdout)
    monkeypatch.setenv("FOLDLINE_HOME", str(tmp_path / "other"))
    run_command(capsys, monkeypatch, "import", str(export_path))
    client, _ = create_clients(start_gateway().url)
    assert download_texts(client, batch) == PROMPTS | {"blocked": REFUSAL}
