"""Tiny language models with random weights, and text for them."""

import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

_SIZES = {"vocab_size": 256, "num_hidden_layers": 2, "max_position_embeddings": 160}
# The widths are no multiple of the block, and Llama shares keys between heads.
_SHAPE = {**_SIZES, "hidden_size": 48, "num_attention_heads": 4, "initializer_range": 0.15}
_FEED_FORWARD = {**_SHAPE, "intermediate_size": 72}
_CONFIGS = {
    "llama": {**_FEED_FORWARD, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "gpt2": {**_SHAPE, "bos_token_id": 0, "eos_token_id": 0},
    "opt": {**_SIZES, "hidden_size": 48, "num_attention_heads": 4, "ffn_dim": 72},
    "bloom": _SHAPE,
    "gptj": {**_SHAPE, "rotary_dim": 4, "bos_token_id": 0, "eos_token_id": 0},
    "mixtral": {**_FEED_FORWARD, "num_key_value_heads": 2, "num_local_experts": 2},
    "mpt": {"vocab_size": 256, "n_layers": 2, "d_model": 48, "n_heads": 4, "max_seq_len": 160},
    "cohere": {**_FEED_FORWARD, "use_qk_norm": True, "bos_token_id": 0, "eos_token_id": 0},
    "falcon": {**_SHAPE, "bos_token_id": 0, "eos_token_id": 0},
    "bert": _FEED_FORWARD,
}


@pytest.fixture
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny_model():
    def build(family, **changes):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **_CONFIGS[family] | changes)
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    return build


@pytest.fixture
def tiny_folder(tiny_model, tmp_path, monkeypatch):
    """Saves a model with a tokenizer of one token a byte, and gives it an empty cache."""
    monkeypatch.setenv("BLOCKSPIKE_CACHE", str(tmp_path / "cache"))

    def save(family, **changes):
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        folder = tmp_path / family
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
        tiny_model(family, **changes).save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def prose(tmp_path):
    """A file of 700 bytes of text."""
    path = tmp_path / "prose.txt"
    path.write_bytes(bytes(random.Random(0).choices(b"etaoin shrdlu,.\n", k=700)))
    return path
