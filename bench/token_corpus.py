"""The text on which the token estimate is fitted and tested.

It comes from the transcripts in $FOLDLINE_DATA, from Python's library, from a Debian system's headers, logs, documents
and translations, and from seeded generators. A hash of its name puts each document in the training set or the test set.
The kind "repeats" is not truly held out: there are few characters to repeat, so both sets have most of them.
"""

import base64
import contextlib
import gettext
import gzip
import itertools
import json
import random
import string
import sysconfig
import uuid
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests import DATA_DIRECTORY

CHUNK_CHARACTERS = 4000

_LOCALES_BY_KIND = {
    "Chinese": "zh_CN zh_TW",
    "Japanese, Korean": "ja ko",
    "Cyrillic, Greek": "ru uk bg sr el",
    "Arabic, Hebrew": "ar fa he",
    "Indic, Thai, others": "hi bn ta te gu pa ml th ka hy km my",
    "other Latin": "de fr es pt_BR it nl pl cs tr vi id sv fi",
}
_LOG_PATHS = ("/var/log/dpkg.log", "/var/log/alternatives.log", "/var/log/apt/term.log")
_TRAINING_TRANSCRIPTS = ("long-1", "long-2")  # Agent transcripts are held out whole.
_MODEL_VISIBLE_KEYS = ("content", "text", "thinking", "arguments", "output")
_MAX_FILE_COUNT = 400  # per call of `_sample_files`
_SEED_COUNT = 240
_ALPHABETS = (string.ascii_lowercase, string.ascii_letters, string.ascii_uppercase, string.printable[:94])
_REPEATED_UNITS = (*string.printable[:97], *"aaxxAX    \n\n--==..**##__00─═█中é😀", "ab", "\r\n", "- ", "word ")
_SYMBOLS = (*map(chr, range(0x1F600, 0x1F640)), *map(chr, range(0x1F680, 0x1F6A0)), *"✅❌⚠→•✓—“”…│├└")


class Document(NamedTuple):
    kind: str
    text: str
    is_training: bool


def _create_document(kind, name, text):
    """Assign two thirds of all names to the training set."""
    return Document(kind, text, is_training=zlib.crc32(name.encode()) % 3 > 0)


def _read_text(path):
    content = path.read_bytes()
    if path.suffix == ".gz":
        content = gzip.decompress(content)
    return content.decode(errors="replace")


def _sample_files(kind, directory, *patterns):
    paths = sorted(path for pattern in patterns for path in Path(directory).glob(pattern) if path.is_file())
    for path in random.Random(0).sample(paths, min(len(paths), _MAX_FILE_COUNT)):
        yield _create_document(kind, path.name, _read_text(path)[: 5 * CHUNK_CHARACTERS])


def _iter_model_visible_texts(value, key=""):
    if key == "input" and isinstance(value, dict):
        yield json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    elif isinstance(value, dict):
        for member_key, member in value.items():
            if member_key != "toolUseResult":
                yield from _iter_model_visible_texts(member, member_key)
    elif isinstance(value, list):
        for element in value:
            yield from _iter_model_visible_texts(element, key)
    elif isinstance(value, str) and key in _MODEL_VISIBLE_KEYS:
        yield value


def _iter_transcripts():
    for path in sorted(DATA_DIRECTORY.glob("transcripts/*/*.jsonl")):
        for line_index, line in enumerate(_read_text(path).splitlines()):
            for text in _iter_model_visible_texts(json.loads(line)):
                if path.parent.name == "chat":
                    yield _create_document("chat transcripts", str(line_index), text)
                else:
                    yield Document("agent transcripts", text, is_training=path.stem in _TRAINING_TRANSCRIPTS)


def _iter_translations():
    for kind, locales in _LOCALES_BY_KIND.items():
        for locale in locales.split():
            for path in sorted(Path("/usr/share/locale", locale).glob("LC_MESSAGES/*.mo")):
                if path.name.startswith("iso"):  # These catalogs are lists of names.
                    continue
                with path.open("rb") as file, contextlib.suppress(ValueError, IndexError):  # A few have bad headers.
                    messages = [text for key, text in gettext.GNUTranslations(file)._catalog.items() if key]
                    sentences = "\n".join(message for message in messages if len(message) > 12)
                    yield _create_document(kind, path.name, sentences[: 4 * CHUNK_CHARACTERS])
                    yield _create_document("escaped JSON", path.name, json.dumps(messages[:40])[:CHUNK_CHARACTERS])


def _iter_logs():
    document_characters = 2 * CHUNK_CHARACTERS
    for path in filter(Path.exists, map(Path, _LOG_PATHS)):
        text = _read_text(path)
        for offset in range(0, len(text), document_characters):
            yield _create_document("logs", f"{path.name} {offset}", text[offset : offset + document_characters])


def _generate_documents(seed):
    rng = random.Random(seed)
    name = str(seed)
    random_bytes = rng.randbytes(CHUNK_CHARACTERS)
    encode_base64 = rng.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
    yield _create_document("base64", name, encode_base64(random_bytes).decode())

    uuids = "\n".join(str(uuid.UUID(bytes=rng.randbytes(16))) for _ in range(110))
    hex_forms = [random_bytes.hex(), random_bytes.hex().upper(), random_bytes.hex(" "), random_bytes.hex("\n", 20)]
    yield _create_document("hex", name, rng.choice([*hex_forms, uuids])[:CHUNK_CHARACTERS])

    precision = rng.choice([0, 2, 6])
    separator = rng.choice([",", ", ", " ", "\t", "\n", " | "])
    numbers = [f"{rng.random() * 10 ** rng.randrange(8):.{precision}f}" for _ in range(600)]
    yield _create_document("numbers", name, separator.join(numbers))

    alphabet = rng.choice(_ALPHABETS)
    random_words = ["".join(rng.choices(alphabet, k=rng.randrange(3, 12))) for _ in range(400)]
    yield _create_document("random words", name, " ".join(random_words))

    for index in range(4):
        unit = rng.choice(_REPEATED_UNITS)
        yield _create_document("repeats", f"{seed} {index}", unit * rng.randrange(200, CHUNK_CHARACTERS // len(unit)))

    plain_words = ["done", "failed", "the", "tests", "build", "\n"] * rng.choice([2, 20])
    yield _create_document("emoji, symbols", name, " ".join(rng.choices([*_SYMBOLS, *plain_words], k=900)))


def load_chunks(is_training):
    """Return the distinct chunks of the training set or the test set, by kind."""
    documents = itertools.chain(
        _iter_transcripts(),
        _sample_files("Python", sysconfig.get_path("stdlib"), "*.py", "[a-r]*/*.py"),
        _sample_files("C", "/usr/include", "*.h", "*/*.h"),
        _sample_files("JavaScript, HTML", "/usr", "share/**/*.js", "lib/node_modules/**/*.js", "share/doc/**/*.html"),
        _sample_files("JSON", sysconfig.get_path("purelib"), "**/*.json"),
        _sample_files("JSON", "/usr/share", "**/*.json"),
        _sample_files("JSON", DATA_DIRECTORY, "clients/**/*.json*", "ai-guard/**/*.json"),
        _sample_files("JSON", "/usr/lib", "node_modules/**/*.json"),
        _iter_logs(),
        _sample_files("English", "/usr/share", "common-licenses/*", "doc/*/README*", "doc/*/NEWS*", "perl/**/*.pod"),
        _iter_translations(),
        *map(_generate_documents, range(_SEED_COUNT)),
    )
    chunks = defaultdict(list)
    for document in documents:
        if document.is_training == is_training:
            offsets = range(0, len(document.text), CHUNK_CHARACTERS)
            chunks[document.kind] += [document.text[offset : offset + CHUNK_CHARACTERS] for offset in offsets]
    return {kind: list(dict.fromkeys(texts)) for kind, texts in chunks.items()}
