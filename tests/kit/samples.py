"""Seeded fake secrets and filler text, and the recorded client sequences."""

import json
import random
import string
from pathlib import Path

from .bodies import BYTES_PER_TOKEN

_ALPHANUMERIC = string.ascii_letters + string.digits
_CONNECTION_HEADERS = ("host", "content-length", "connection", "accept-encoding")
_NOUNS = ("parser", "queue", "window", "report", "branch", "module", "table", "reader", "garden", "index", "river")
_VERBS = ("reads", "sorts", "keeps", "moves", "checks", "joins", "follows", "builds", "skips", "copies")
_LINE_TEMPLATES = (
    "The {subject} {verb} the {target} before step {number}.\n",
    "When the {subject} is empty, the {target} {verb} it again.\n",
    "Each {subject} {verb} about {number} entries of the {target}.\n",
    "def {verb}_{subject}({target}):\n    return {target}[:{number}]\n",
    "for {subject} in {target}s:\n    total += len({subject}) * {number}\n",
)


def _generate_string(rng, length, alphabet=_ALPHANUMERIC):
    return "".join(rng.choices(alphabet, k=length))


def _generate_card_number(rng):
    digits = "4" + _generate_string(rng, 14, string.digits)
    luhn_sum = 0
    for index, digit in enumerate(digits):
        weight = 2 if index % 2 == 0 else 1
        luhn_sum += sum(divmod(int(digit) * weight, 10))
    return digits + str(-luhn_sum % 10)


def _generate_private_key(rng):
    header, footer = (f"-----{boundary} PRIVATE KEY-----" for boundary in ("BEGIN", "END"))
    first_line = "MIIE" + _generate_string(rng, 60)
    other_lines = [_generate_string(rng, 64, _ALPHANUMERIC + "+/") for _ in range(5)]
    return "\n".join([header, first_line, *other_lines, footer])


def _generate_slack_token(rng):
    workspace_id = _generate_string(rng, 12, string.digits)
    bot_id = _generate_string(rng, 13, string.digits)
    return "-".join(["xoxb", workspace_id, bot_id, _generate_string(rng, 24)])


def _generate_email_address(rng):
    local_part = _generate_string(rng, 8, string.ascii_lowercase)
    domain = _generate_string(rng, 9, string.ascii_lowercase)
    return f"{local_part}@{domain}.com"


_SECRET_GENERATORS = {
    "github": lambda rng: "ghp_" + _generate_string(rng, 36),
    "aws": lambda rng: "AKIA" + _generate_string(rng, 16, string.ascii_uppercase + "234567"),
    "openai": lambda rng: "sk-proj-" + _generate_string(rng, 74) + "T3Blbk" + "FJ" + _generate_string(rng, 74),
    "anthropic": lambda rng: "sk-ant-api03-" + _generate_string(rng, 93) + "AA",
    "stripe": lambda rng: "sk_live_" + _generate_string(rng, 24),
    "slack": _generate_slack_token,
    "google": lambda rng: "AIza" + _generate_string(rng, 35),
    "private_key": _generate_private_key,
    # A password has no distinctive format, so it is detected only in a context such as `password = ...`.
    "password": lambda rng: _generate_string(rng, 15) + "7Qx",
    "email": _generate_email_address,
    "ssn": lambda rng: f"{rng.randint(100, 665)}-{rng.randint(10, 99)}-{rng.randint(1000, 9999)}",
    "card": _generate_card_number,
}
SECRET_KINDS = tuple(_SECRET_GENERATORS)


def generate_secret(kind="github", seed=0):
    return _SECRET_GENERATORS[kind](random.Random(f"{kind} {seed}"))


def generate_text(token_count, seed=0):
    """Return text without secrets that the provider counts as exactly `token_count` tokens."""
    rng = random.Random(seed)
    target_length = token_count * BYTES_PER_TOKEN
    lines = []
    length = 0
    while length < target_length:
        subject, target = rng.choices(_NOUNS, k=2)
        template = rng.choice(_LINE_TEMPLATES)
        line = template.format(subject=subject, target=target, verb=rng.choice(_VERBS), number=rng.randrange(500))
        lines.append(line)
        length += len(line)
    return "".join(lines)[:target_length]


def load_recorded_sequences(data_directory):
    """Yield `(name, [(path, headers, body), ...])` with the POST requests of each sequence in `clients/`."""
    for file in sorted(Path(data_directory, "clients").glob("*/*.json")):
        requests = [
            (request["path"], _remove_connection_headers(request["headers"]), request["body"])
            for request in json.loads(file.read_bytes())["requests"]
            if request["method"] == "POST"
        ]
        yield f"{file.parent.name}/{file.stem}", requests


def _remove_connection_headers(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _CONNECTION_HEADERS}
