"""An upload has values but no turns, so no page may link to its conversation."""

import openai

from tests.kit import generate_secret, get_http_client
from tests.support.file_provider import FileProvider
from tests.support.inspector import strip_markup


def test_report_lists_value_of_upload_without_link(start_gateway, start_inspector):
    with FileProvider() as provider:
        gateway = start_gateway(upstream={"openai": f"{provider.url}/v1"})
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="made-up", http_client=get_http_client())
        client.files.create(file=("notes.txt", generate_secret().encode()), purpose="user_data")
        provider.shutdown()
    inspector = start_inspector(gateway.engine)
    page = inspector.get_page("/inspect/report")
    assert "Upload notes.txt" in strip_markup(page)
    assert "/inspect/c/" not in page + inspector.get_page()
