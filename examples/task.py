"""The task that every example gives its agent: read a log that is larger than the fold budget."""

CONFIG = {"fold": {"budget": 6000}}
PAGE_NUMBERS = range(1, 9)
PROMPT = f"Read pages 1 to {len(PAGE_NUMBERS)} of the log, one call at a time, then say who was paged."
READ_LOG_SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]}

response_headers = []


def read_log(page: int) -> str:
    """Read one page of the service's log."""
    lines = [f"page {page}, line {number}: worker {number % 7} finished its batch" for number in range(80)]
    return "\n".join([*lines, "disk nearly full, paged dana.reyes@northwind-freight.com"])


def record_headers(response):
    """An httpx2 response hook. Foldline's response headers report what it did to each request."""
    response_headers.append(response.headers)


async def arecord_headers(response):
    """The same hook for an async client."""
    record_headers(response)


def print_report(answer, tool_results):
    """Print `answer` and what Foldline did. `tool_results` come from the framework's own history."""
    print(answer)
    print("folded:", any(headers.get("x-foldline-folded") == "true" for headers in response_headers))
    print("masked:", any(int(headers.get("x-foldline-masked", 0)) > 0 for headers in response_headers))
    print("history unchanged:", tool_results == [read_log(page) for page in PAGE_NUMBERS])
