"""All I/O of a turn, around the stages in `pipeline`. The server, the library and `replay` call the same engine."""

from foldline.engine.http import HttpRequest, HttpResponse, Upstream
from foldline.engine.reports import Report
from foldline.engine.router import Engine
from foldline.engine.runtime import Runtime
from foldline.hosts.sessions import Session

__all__ = ["Engine", "HttpRequest", "HttpResponse", "Report", "Runtime", "Session", "Upstream"]
