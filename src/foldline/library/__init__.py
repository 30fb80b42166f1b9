"""Foldline inside a Python program: HTTP clients for the SDKs, and an API for programs with their own transport."""

from foldline.library.clients import AsyncClient, Client
from foldline.library.instance import Foldline, async_http_client, http_client
from foldline.library.masked import Masked
from foldline.library.prepared import Prepared, Refolded

__all__ = ["AsyncClient", "Client", "Foldline", "Masked", "Prepared", "Refolded", "async_http_client", "http_client"]
