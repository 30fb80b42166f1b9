"""Fetches a BERT or DistilBERT token classifier, and converts it once to CTranslate2's 8-bit format.

CTranslate2's own converter needs PyTorch, which takes several gigabytes.
"""

import json
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import constants
from platformdirs import user_cache_path
lazy import huggingface_hub
lazy import numpy
lazy from ctranslate2.specs import common_spec, transformer_spec
lazy from safetensors.numpy import load_file
lazy from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

CLASSIFIER_FILE = "classifier.npz"
TOKENIZER_FILE = "tokenizer.json"

_WEIGHTS_FILE = "model.safetensors"
_MAX_METADATA_TIMEOUT_SECONDS = 3600
_HUB_FILES = ["config.json", _WEIGHTS_FILE, "tokenizer_config.json", "vocab.txt"]
_FORMAT_VERSION = 1
_PERSON_LABELS = ("PER", "PERSON")
# By architecture: the prefix of a layer, then its query, key, value and output projections, the attention's
# normalisation, the two feed-forward projections and their normalisation.
_LAYER_NAMES = {
    "bert": (
        "encoder.layer",
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
    ),
    "distilbert": (
        "transformer.layer",
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
        "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
    ),
}


def prepare_model_directory(source: str) -> Path:
    """Return the directory of the converted model `source`. The first call downloads and converts it."""
    checkpoint_directory = _find_checkpoint(source)
    weights_path = (checkpoint_directory / _WEIGHTS_FILE).resolve()
    status = weights_path.stat()
    identity = f"{_FORMAT_VERSION} {weights_path} {status.st_size} {status.st_mtime_ns}"
    cache_directory = user_cache_path("foldline", ensure_exists=True)
    model_directory = cache_directory / f"model-{sha256(identity.encode()).hexdigest()[:16]}"
    if not model_directory.exists():
        with FileLock(cache_directory / "model.lock"), tempfile.TemporaryDirectory(dir=cache_directory) as temporary:
            if not model_directory.exists():
                output_directory = Path(temporary, "model")
                output_directory.mkdir()
                _convert_checkpoint(checkpoint_directory, output_directory)
                output_directory.rename(model_directory)
    return model_directory


def _find_checkpoint(source: str) -> Path:
    """A model that was downloaded before is used without contacting the hub, so its findings never change."""
    if source.startswith((".", "~")) or Path(source).is_absolute():
        return Path(source).expanduser()
    with suppress(FileNotFoundError):
        cached = Path(huggingface_hub.snapshot_download(source, allow_patterns=_HUB_FILES, local_files_only=True))
        if all((cached / name).exists() for name in _HUB_FILES):
            return cached
    # huggingface_hub prefers its variable to an argument, and crashes if the value exceeds what a socket accepts.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_METADATA_TIMEOUT_SECONDS)
    return Path(huggingface_hub.snapshot_download(source, allow_patterns=_HUB_FILES))


def _convert_checkpoint(checkpoint_directory: Path, output_directory: Path) -> None:
    config = json.loads((checkpoint_directory / "config.json").read_bytes())
    architecture = config.get("model_type")
    if architecture not in _LAYER_NAMES:
        raise ValueError(f"its `model_type` is `{architecture}`, not one of {', '.join(_LAYER_NAMES)}")
    labels = [config["id2label"][str(index)] for index in range(len(config["id2label"]))]
    is_person_label = [label.rpartition("-")[2].upper() in _PERSON_LABELS for label in labels]
    if not any(is_person_label):
        raise ValueError(f"none of its labels is {' or '.join(_PERSON_LABELS)}")
    weights = {
        name.removeprefix(f"{architecture}."): tensor.astype(numpy.float32, copy=False)
        for name, tensor in load_file(checkpoint_directory / _WEIGHTS_FILE).items()
    }
    model_spec = transformer_spec.TransformerEncoderModelSpec(_build_encoder_spec(config, weights))
    model_spec.register_vocabulary([str(token_id) for token_id in range(model_spec.get_vocabulary_size())])
    model_spec.config.layer_norm_epsilon = config.get("layer_norm_eps", 1e-12)
    model_spec.config.unk_token = "0"
    model_spec.validate()
    model_spec.optimize(quantization="int8")
    model_spec.save(str(output_directory))
    numpy.savez(
        output_directory / CLASSIFIER_FILE,
        weight=weights["classifier.weight"],
        bias=weights["classifier.bias"],
        is_person_label=is_person_label,
    )
    _build_tokenizer(checkpoint_directory).save(str(output_directory / TOKENIZER_FILE))


def _build_tokenizer(directory: Path) -> Tokenizer:
    config = json.loads((directory / "tokenizer_config.json").read_bytes())
    tokenizer = Tokenizer(models.WordPiece(directory / "vocab.txt"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=config.get("do_lower_case", True))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _build_encoder_spec(config: dict[str, Any], weights: dict[str, Any]) -> Any:
    def set_linear(spec: Any, *names: str) -> None:
        spec.weight = numpy.concatenate([weights[f"{name}.weight"] for name in names])
        spec.bias = numpy.concatenate([weights[f"{name}.bias"] for name in names])

    def set_normalization(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    if (activation := config.get("hidden_act") or config["activation"]) != "gelu":
        raise ValueError(f"its activation is `{activation}`, not gelu")
    encoder = transformer_spec.TransformerEncoderSpec(
        config.get("num_hidden_layers") or config["n_layers"],
        config.get("num_attention_heads") or config["n_heads"],
        pre_norm=False,
        activation=common_spec.Activation.GELU,
        layernorm_embedding=True,
    )
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = weights["embeddings.word_embeddings.weight"]
    # Every token has the type 0, so that type's embedding is added to the positions.
    type_embedding = weights.get("embeddings.token_type_embeddings.weight", [0])[0]
    encoder.position_encodings.encodings = weights["embeddings.position_embeddings.weight"] + type_embedding
    set_normalization(encoder.layernorm_embedding, "embeddings.LayerNorm")
    prefix, names = _LAYER_NAMES[config["model_type"]]
    for index, layer in enumerate(encoder.layer):
        query, key, value, output, attention_norm, expansion, reduction, output_norm = (
            f"{prefix}.{index}.{name}" for name in names.split()
        )
        set_linear(layer.self_attention.linear[0], query, key, value)
        set_linear(layer.self_attention.linear[1], output)
        set_normalization(layer.self_attention.layer_norm, attention_norm)
        set_linear(layer.ffn.linear_0, expansion)
        set_linear(layer.ffn.linear_1, reduction)
        set_normalization(layer.ffn.layer_norm, output_norm)
    return encoder
