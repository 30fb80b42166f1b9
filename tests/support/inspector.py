"""A signed-in client of an inspector on loopback, and functions that read its pages."""

import html
import re
from functools import partial
from typing import NamedTuple

import httpx2
from aiohttp import web

from foldline.inspector import mount_inspector
from foldline.inspector.loopback import is_loopback_host
from foldline.server.listener import BackgroundServer
from foldline.store import keys, queries
from tests.kit import Agent, Reply, generate_secret, generate_text

OPERATOR_TOKEN = "operator-token"
CODES_SHIELD = {"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+"}
SMALL_FOLD_BUDGET = {"budget": 6000, "prefetch": False}
CHAPTER_COUNT = 12


class Inspector:
    """Serves the pages for `engine` until `exit_stack` closes. `client` is signed in as the operator."""

    def __init__(self, exit_stack, engine, config_file=None, is_allowed_host=is_loopback_host, **options):
        app = web.Application()
        mount_inspector(
            app,
            engine,
            config_file=config_file,
            operator_token=OPERATOR_TOKEN,
            is_allowed_host=is_allowed_host,
            find_key=partial(keys.find_valid_key, engine.store),
            **options,
        )
        self.engine = engine
        self.origin = exit_stack.enter_context(BackgroundServer(app)).url
        self.url = f"{self.origin}/inspect"
        self.client = exit_stack.enter_context(httpx2.Client(base_url=self.origin, trust_env=False))
        self.get_page(token=OPERATOR_TOKEN)

    @property
    def latest_conversation_path(self):
        [summary] = queries.list_conversations(self.engine.store.get_tenant(), limit=1)
        return f"/inspect/c/{summary.conversation.id}"

    def get_page(self, path="/inspect", **query):
        response = self.client.get(path, params=query or None)
        assert response.status_code == 200
        return response.text

    def get_csrf_token(self):
        return re.search(r'name="proof" value="(\w+)"', self.get_page())[1]

    def post_form(self, page, **fields):
        """Post `fields` with the CSRF token, and follow the redirect."""
        form = {"proof": self.get_csrf_token(), **fields}
        return self.client.post(f"/inspect/{page}", data=form, follow_redirects=True)

    def get_latest_conversation(self, **query):
        return self.get_page(self.latest_conversation_path, **query)

    def crawl_pages(self):
        """Return each page that is reachable without revealing values or changing a preference, by its path."""
        pages = {}
        pending_paths = ["/inspect"]
        while pending_paths:
            path = pending_paths.pop()
            if path not in pages:
                pages[path] = self.get_page(path)
                links = extract_links(pages[path])
                pending_paths += [link for link in links if not re.search("reveal=|lang=|theme=|tenant=", link)]
        return pages


class RowText(NamedTuple):
    record: str
    view: str


def extract_links(page):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*href="(/inspect[^"#]*)', page)]


def strip_markup(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def extract_rows(page, css_class=None):
    """Return the text of each row that has `css_class`, or of every row."""
    rows = []
    for classes, markup in re.findall(r'<article [^>]*class="row([^"]*)">.*?</header>(.*?)</article>', page, re.DOTALL):
        if css_class is None or css_class in classes.split():
            record_markup, view_markup = re.split(r'(?=<\w+ class="side view)', markup)
            rows.append(RowText(strip_markup(record_markup), strip_markup(view_markup)))
    return rows


def run_folded_session(api, gateway, provider):
    """Run a tool loop that exceeds `SMALL_FOLD_BUDGET`, with a secret in its prompt and one protected call."""
    agent = Agent(api, gateway.url, model="claude-sonnet-4-5", tools=("read", "TodoWrite"))
    todo_call = ("TodoWrite", {"todos": [{"content": "Sort the shelves", "status": "pending"}]})
    read_replies = [Reply(calls=[("read", {"path": f"src/part_{index}.py"})]) for index in range(CHAPTER_COUNT)]
    provider.enqueue_replies(Reply(calls=[todo_call]), *read_replies, "All read.")
    agent.send_message(f"Tidy the library, with the key {generate_secret()}.")
    agent.send_tool_results("The list is saved.")
    for index in range(CHAPTER_COUNT):
        agent.send_tool_results(f"Chapter {index}. {generate_text(900, index)}")
