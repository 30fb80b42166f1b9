"""Citation offsets. The provider counts characters in masked text, and the client applies them to restored text."""

from typing import Any

from foldline.redact import Restorer
from foldline.wire.codec import Json, filter_objects, get_object


def convert_annotation_offsets(annotations: Any, masked_text: str, restorer: Restorer) -> bool:
    """Convert the offsets of OpenAI `annotations` on `masked_text`, in place. Return whether any changed."""
    changed = False
    for annotation in filter_objects(annotations):
        citation = get_object(annotation, "url_citation") or annotation  # Chat Completions nests the fields.
        start_key = "index" if annotation.get("type") == "file_citation" else "start_index"
        changed |= _convert_range(citation, start_key, "end_index", masked_text, restorer)
    return changed


def convert_document_offsets(citation: Json, restorer: Restorer) -> bool:
    """Convert the offsets of an Anthropic `citation` of a text document, in place. Return whether any changed."""
    document_index = citation.get("document_index")
    if citation.get("type") != "char_location" or not isinstance(document_index, int):
        return False
    documents = restorer.list_documents()
    if not 0 <= document_index < len(documents):
        return False
    return _convert_range(citation, "start_char_index", "end_char_index", documents[document_index], restorer)


def _convert_range(citation: Json, start_key: str, end_key: str, masked_text: str, restorer: Restorer) -> bool:
    changed = False
    for key in (start_key, end_key):
        offset = citation.get(key)
        if isinstance(offset, int):
            citation[key] = restorer.convert_offset(masked_text, offset, is_end=key == end_key)
            changed |= citation[key] != offset
    return changed
