"""The inspector's URLs."""

from urllib.parse import urlencode

ROOT_PATH = "/inspect"


def build_url(page: str, /, **query: object) -> str:
    """Return the URL of `page`, which is relative to `ROOT_PATH`. Query parameters that are None are omitted."""
    path = f"{ROOT_PATH}/{page}".rstrip("/")
    parameters = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(parameters, errors='replace')}" if parameters else path
