"""Download SmolLM2-135M-Instruct and write it as 8-bit GGUF. This script runs in a separate virtualenv.

python convert_model.py DOWNLOAD_DIRECTORY OUTPUT_FILE
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (registers bfloat16 with numpy)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_JSON_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_WEIGHTS_FILE = "model.safetensors"
_QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def add_hyperparameters(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config, tokenizer, tokenizer_config):
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    token_types = [gguf.TokenType.CONTROL if token in control_tokens else gguf.TokenType.NORMAL for token in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])


def add_tensors(writer, config, tensors):
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, source_tensor in tensors.items():
        tensor = source_tensor.astype("float32")
        layer_type = source_name.split(".")[-2]
        if layer_type in head_counts:  # llama.cpp rotates adjacent pairs of dimensions, not the two halves of a head.
            tensor = (
                tensor.reshape(head_counts[layer_type], 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        name = name_map.get_name(source_name, try_suffixes=(".weight",))
        if tensor.ndim == 2:
            writer.add_tensor(name, gguf.quantize(tensor, _QUANTIZATION), raw_dtype=_QUANTIZATION)
        else:
            writer.add_tensor(name, tensor)


def main(download_directory, output_path):
    snapshot_download(_REPOSITORY, local_dir=download_directory, allow_patterns=[*_JSON_FILES, _WEIGHTS_FILE])
    config, tokenizer, tokenizer_config = (json.loads((download_directory / name).read_bytes()) for name in _JSON_FILES)

    temporary_path = output_path.with_suffix(".part")
    writer = gguf.GGUFWriter(temporary_path, "llama")
    add_hyperparameters(writer, config)
    add_tokenizer(writer, config, tokenizer, tokenizer_config)
    add_tensors(writer, config, load_file(download_directory / _WEIGHTS_FILE))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    temporary_path.rename(output_path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
