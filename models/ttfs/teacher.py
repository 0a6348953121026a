"""A Hugging Face BERT or DistilBERT classifier, seen through one set of names."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from blockspike.models.loading import load_model, load_tokenizer, model_digest, model_folder
from blockspike.models.ttfs.arithmetic import gradient_type
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.dataset import Dataset
from blockspike.models.ttfs.settings import Architecture, Settings
from blockspike.support.errors import InputError

CONFIG_FILE = "config.json"


@dataclass(frozen=True)
class TeacherBlock:
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    output: nn.Linear
    attention_norm: nn.LayerNorm
    expand: nn.Linear
    activation: Callable[[Tensor], Tensor]
    contract: nn.Linear
    output_norm: nn.LayerNorm


@dataclass(frozen=True)
class _Layout:
    """Where one architecture keeps its modules."""

    blocks: str
    block_parts: Sequence[str]
    float_parts: dict[str, str]
    pooling: str


_LAYOUTS = {
    "bert": _Layout(
        "bert.encoder.layer",
        (
            "attention.self.query",
            "attention.self.key",
            "attention.self.value",
            "attention.output.dense",
            "attention.output.LayerNorm",
            "intermediate.dense",
            "intermediate.intermediate_act_fn",
            "output.dense",
            "output.LayerNorm",
        ),
        {
            "words": "bert.embeddings.word_embeddings",
            "positions": "bert.embeddings.position_embeddings",
            "segments": "bert.embeddings.token_type_embeddings",
            "embedding_norm": "bert.embeddings.LayerNorm",
            "pooler": "bert.pooler.dense",
            "classifier": "classifier",
        },
        "tanh",
    ),
    "distilbert": _Layout(
        "distilbert.transformer.layer",
        (
            "attention.q_lin",
            "attention.k_lin",
            "attention.v_lin",
            "attention.out_lin",
            "sa_layer_norm",
            "ffn.lin1",
            "ffn.activation",
            "ffn.lin2",
            "output_layer_norm",
        ),
        {
            "words": "distilbert.embeddings.word_embeddings",
            "positions": "distilbert.embeddings.position_embeddings",
            "embedding_norm": "distilbert.embeddings.LayerNorm",
            "pooler": "pre_classifier",
            "classifier": "classifier",
        },
        "relu",
    ),
}


@dataclass(frozen=True)
class Teacher:
    model: Any
    tokenizer: Tokenizer
    #: Class names in the order of the logits, or None for regression.
    classes: list[str] | None
    #: False for a plain encoder, whose head is still random.
    trained: bool
    #: A name for the content of the files that it came from.
    digest: str

    @property
    def _layout(self) -> _Layout:
        return _LAYOUTS[self.model.config.model_type]

    def blocks(self) -> list[TeacherBlock]:
        return [
            TeacherBlock(*map(block.get_submodule, self._layout.block_parts))
            for block in self.model.get_submodule(self._layout.blocks)
        ]

    def float_parts(self) -> dict[str, nn.Module]:
        """The modules that the student copies unchanged, by the student's names for them."""
        paths = self._layout.float_parts
        return {name: self.model.get_submodule(path) for name, path in paths.items()}

    def architecture(self, settings: Settings) -> Architecture:
        config, block = self.model.config, self.blocks()[0]
        return Architecture(
            vocabulary=config.vocab_size,
            positions=config.max_position_embeddings,
            segments=config.type_vocab_size if "segments" in self._layout.float_parts else 0,
            channels=config.hidden_size,
            spare_lines=config.hidden_size // 24,
            hidden=block.expand.out_features,
            heads=config.num_attention_heads,
            blocks=config.num_hidden_layers,
            epsilon=block.output_norm.eps,
            pooling=self._layout.pooling,
            classes=self.classes,
            max_length=self.longest_row(settings.max_length),
            weight_bits=settings.weight_bits,
            kv_bits=settings.kv_bits,
            dead_zone=settings.dead_zone,
        )

    def longest_row(self, wanted: int) -> int:
        return min(wanted, self.model.config.max_position_embeddings)

    def make_quick(self) -> None:
        """Trade the last digits of its outputs for speed."""
        self.model.to(gradient_type(self.model.device))

    def __call__(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The logits, and every block's output."""
        inputs = {"input_ids": batch.tokens, "attention_mask": batch.mask}
        if "segments" in self._layout.float_parts:
            inputs["token_type_ids"] = batch.segments
        output = self.model(**inputs, output_hidden_states=True)
        states = [state[batch.mask].float() for state in output.hidden_states[1:]]
        return output.logits.float(), states


def load_teacher(
    name: str, dataset: Dataset, labels: Sequence[str] | None, keep_head: bool = True
) -> Teacher:
    """The model at `name`. Without a head to keep, it gets one that suits the data's labels."""
    folder = model_folder(name)
    try:
        described = json.loads((folder / CONFIG_FILE).read_bytes())
    except ValueError as error:
        raise InputError(f"the config.json of {name} is damaged ({error})") from None
    if described.get("model_type") not in _LAYOUTS or described.get("is_decoder"):
        raise InputError(
            f"{name} is a {described.get('model_type')} model; the teacher must be a BERT or "
            "DistilBERT encoder, such as distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        )
    heads = described.get("architectures") or []
    trained = keep_head and any(head.endswith("ForSequenceClassification") for head in heads)
    if trained:
        model = load_model(name, "AutoModelForSequenceClassification")
        outputs = model.config.num_labels
        if labels and len(labels) != outputs:
            raise InputError(f"--labels names {len(labels)} classes, but {name} has {outputs}")
        names = [model.config.id2label[index] for index in range(outputs)]
        classes = list(labels or names) if outputs > 1 else None
    else:
        classes = list(labels) if labels else dataset.classes()
        if classes and len(classes) < 2:
            raise InputError(f"the only class is {classes[0]!r}; training needs two or more")
        encoder = load_model(name, "AutoModel", num_labels=len(classes) if classes else 1)
        model = AutoModelForSequenceClassification.from_config(encoder.config)
        model.base_model.load_state_dict(encoder.state_dict())
    tokenizer = load_tokenizer(name).backend_tokenizer
    return Teacher(model.eval(), tokenizer, classes, trained, model_digest(folder))
