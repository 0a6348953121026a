"""A language model for the C driver: its image, and how its one program changes with position."""

from collections.abc import Iterator, Sequence

import numpy as np

from blockspike.golden.accelerator.instructions import RECORD_BYTES, Record
from blockspike.golden.accelerator.program import encode, place
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.runtime.c.driver import header, sources
from blockspike.runtime.decoder.attention import Run
from blockspike.runtime.decoder.image import Progress, Tensors, build_image
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.step import Step
from blockspike.runtime.tiling import equal_parts
from blockspike.support.errors import InputError

_VALUES_AT_ONCE = 1 << 22
_OPCODE_BITS = 4
_LINKS = ("next", "after_matrix", "after_vector")


def model_files(
    spec: AcceleratorSpec,
    tensors: Tensors,
    context: int,
    endings: Sequence[int],
    progress: Progress = lambda what, done, total: None,
) -> dict[str, str | bytes]:
    """`endings` are the tokens that end a text."""
    shape, last = tensors.shape, context - 1
    program_bytes = RECORD_BYTES * _records(MemoryMap(spec, shape, context))
    is_bfloat16 = not any(rows[..., :2].any() for rows in _embedding_bytes(tensors))
    value_bytes = 2 if is_bfloat16 else 4
    embedding_bytes = shape.vocabulary * shape.hidden * value_bytes
    memory = MemoryMap(spec, shape, context, host_bytes=program_bytes + embedding_bytes)
    step = _step(memory, last)
    order = step.order()
    program = step.program(order)
    image, address = build_image(memory, tensors, progress), memory.address("host")
    place(image, address, encode(program))
    sizes = {
        "vocabulary": shape.vocabulary,
        "hidden": shape.hidden,
        "context": context,
        "item_tokens": spec.item_values,
        "image_bytes": memory.window.writable,
        "window_bytes": step.end,
        "program": address,
        "embeddings": (address := address + program_bytes),
        "input": step.residual.address,
        "logits": step.logits.address,
    }
    for rows in _embedding_bytes(tensors):
        place(image, address, kept := rows[..., -value_bytes:])
        address += kept.size
    defines = [f"#define MODEL_{name.upper()} {value}u" for name, value in sizes.items()]
    defines.append(f"#define MODEL_EMBEDDING_BYTES {value_bytes}")
    patches = _patches(memory, order, program, len(step.closing))
    listed = [*(token for token in endings if 0 <= token < shape.vocabulary), shape.vocabulary]
    tables = "static const struct patch patches[] = {\n"
    tables += "".join(f"    {_braced(patch)},\n" for patch in patches) + "};\n\n"
    tables += "/* The last is no token, and ends the list. */\n"
    tables += f"static const uint32_t endings[] = {_braced(listed)};"
    return {
        **header("model_sizes.h", "\n".join(defines)),
        **header("model_tables.h", tables),
        **sources("model.h", "model.c", "generate.c", "simulated_board.c"),
        "model.bin": image[: memory.window.writable].tobytes(),
    }


def _step(memory: MemoryMap, position: int) -> Step:
    return Step(memory, [Run(0, position, 1)])


def _records(memory: MemoryMap) -> int:
    first, last = _step(memory, 0), _step(memory, memory.context - 1)
    if len(first.first_layer) != len(last.first_layer):
        raise InputError(
            f"the C program needs a token's attention over {memory.context} others to fit the "
            "input buffer; raise --input-blocks or lower --context"
        )
    return len(last.program())


def _embedding_bytes(tensors: Tensors) -> Iterator[np.ndarray]:
    """Some rows at a time, with the four bytes of each value along a last axis."""
    shape = tensors.shape
    for tokens in equal_parts(shape.vocabulary, max(_VALUES_AT_ONCE // shape.hidden, 1)):
        yield tensors.embeddings(np.array(tokens))[..., None].view(np.uint8)


def _patches(
    memory: MemoryMap, order: list[int], program: list[Record], closing: int
) -> Iterator[tuple[int, ...]]:
    """The fields of `struct patch`. The waits stay those of `program`, which reads the most."""
    item = memory.spec.item_values
    first, second, later = (
        _step(memory, position if position < memory.context else 0).program(order)
        for position in (0, 1, item)
    )
    head = len(program) - closing
    for index, record in enumerate(program):
        bit = 8 * RECORD_BYTES * index + _OPCODE_BITS
        for name, bits in record.widths().items():
            base, one, many = (getattr(other[index], name) for other in (first, second, later))
            per_item = (many - base - item * (one - base)) * (item < memory.context)
            if name == "next" and index < head <= record.next:
                yield 0, bit, bits, 0, 0, record.next
            elif name not in _LINKS and (one != base or per_item):
                yield base, bit, bits, one - base, per_item, 0
            bit += bits


def _braced(numbers: Sequence[int]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"
