"""Loads and runs the model that finds people's names. Its libraries come with the extra `pii`."""

import os

from foldline.errors import ConfigError
lazy from foldline.ner.checkpoint import prepare_model_directory
lazy from foldline.ner.name_model import NameModel

# By source and process id, because a model's threads do not exist in a forked child.
_models: dict[tuple[str, int], NameModel] = {}


def is_name_model_loaded(source: str) -> bool:
    return (source, os.getpid()) in _models


def load_name_model(source: str) -> NameModel:
    """Return this process's instance of the model `source`, a name on the Hugging Face hub or a directory."""
    key = (source, os.getpid())
    try:
        return _models.get(key) or _models.setdefault(key, NameModel(prepare_model_directory(source)))
    except ImportError as error:
        raise ConfigError(
            f'`redaction.entities` has "person", which needs the module `{error.name}`; install `foldline[pii]`'
        ) from error
    except Exception as error:  # the hub client and the native libraries share no exception class
        raise ConfigError(f"cannot load `redaction.person_model` `{source}`: {error}") from error
