"""Model-written tool outputs. Each `«kind»` in `tool_outputs.txt` becomes a secret that is generated at run time."""

import base64
import random
import re
import string
import uuid
from pathlib import Path

_ALPHANUMERIC = string.ascii_letters + string.digits
_WORDS = "pond maple granite zebra comet velvet harbor tulip copper walnut lantern orbit meadow falcon".split()  # noqa: SIM905


def _create_generators(rng):
    def generate_text(length, alphabet=_ALPHANUMERIC):
        return "".join(rng.choices(alphabet, k=length))

    def encode_base64(text):
        return base64.b64encode(text.encode()).decode()

    def generate_key():
        return base64.b64encode(rng.randbytes(32)).decode()

    marker = "-----{} PRIVATE" + " KEY-----"
    return {
        "pw": lambda: generate_text(18, _ALPHANUMERIC + string.punctuation),
        "quotable": lambda: generate_text(18, _ALPHANUMERIC + "!#$%&()*+,-./:;<=>?@[]^_{|}~"),
        "word": lambda: generate_text(16),
        "spaced": lambda: f"{generate_text(3)}!9 {generate_text(3)}#Lm",
        "symbols": lambda: "".join(rng.sample("!@#%^&*+~?", 8)),
        "phrase": lambda: " ".join(rng.sample(_WORDS, 4)),
        "seed": lambda: " ".join(rng.sample(_WORDS, 12)),
        "camel": lambda: rng.choice(_WORDS) + "".join(map(str.title, rng.sample(_WORDS, 2))),
        "pin": lambda: "".join(rng.sample(string.digits, 6)),
        "key": lambda: generate_text(32),
        "hex": lambda: rng.randbytes(16).hex(),
        "uuid": lambda: str(uuid.UUID(bytes=rng.randbytes(16))),
        "aws": lambda: generate_text(40, _ALPHANUMERIC + "+/"),
        "awsid": lambda: "AKIA" + generate_text(16, string.ascii_uppercase),
        "bcrypt": lambda: "$2b$12$" + generate_text(53),
        "sha512crypt": lambda: f"$6${generate_text(16)}${generate_text(86)}",
        "base64key": generate_key,
        "base64pw": lambda: encode_base64(generate_text(14)),
        "base64account": lambda: encode_base64(f"ci:{generate_text(16)}"),
        "base64url": lambda: encode_base64(f"postgres://app:{generate_text(16)}@db/shop"),
        "base64pem": lambda: encode_base64(f"{marker.format('BEGIN')}\n{generate_key()}\n{marker.format('END')}\n"),
    }


def generate_cases(seed):
    """Return the name, the text and the secrets of each output."""
    generators = _create_generators(random.Random(seed))
    source = Path(__file__).with_suffix(".txt").read_text("utf-8").replace("␛", "\x1b")
    cases = []
    for section in re.split("(?m)^=== ", source)[1:]:
        name, _, template = section.partition("\n")
        fragments = re.split("«(\\w+)»", template)
        fragments[1::2] = [generators[kind]() for kind in fragments[1::2]]
        cases.append((name, "".join(fragments), fragments[1::2]))
    return cases


def list_leaked_secrets(text, secrets, findings):
    """Return the `secrets` with a letter or digit outside `findings`. A secret of symbols must be covered whole."""
    covered = {offset for finding in findings for offset in range(finding.start, finding.end)}

    def is_leaked(secret):
        start = text.index(secret)
        offsets = [start + index for index, character in enumerate(secret) if character.isalnum()]
        return not covered.issuperset(offsets or range(start, start + len(secret)))

    return list(filter(is_leaked, secrets))
