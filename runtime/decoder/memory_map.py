"""Where a model's weights, tables and cache lie in the chip's memory window."""

from typing import Any, NamedTuple

from blockspike.golden.accelerator.accesses import SCALE_BYTES
from blockspike.golden.accelerator.instructions import function_code
from blockspike.golden.accelerator.layout import layout_of, whole
from blockspike.golden.accelerator.program import Window
from blockspike.golden.accelerator.registers import WINDOW_ALIGNMENT
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.support.errors import InputError


class Lines(NamedTuple):
    """Part of a cache: `number` lines, `stride` apart, with `size` bytes for every token."""

    offset: int
    number: int
    size: int
    stride: int

    @property
    def end(self) -> int:
        return self.offset + self.number * self.stride


class MemoryMap:
    """For `batch` sequences of up to `context` tokens. Programs work from `end` on.

    Gains and rotary tables are FP16; biases and learned positions are FP32. `host_bytes` are left
    for the host at the address "host", where the chip cannot write.
    """

    def __init__(
        self,
        spec: AcceleratorSpec,
        shape: ModelShape,
        context: int,
        batch: int = 1,
        host_bytes: int = 0,
    ) -> None:
        check_fit(spec, shape, context)
        self.spec, self.shape, self.context, self.batch = spec, shape, context, batch
        self.layout, self.window = layout, window = layout_of(spec), Window(spec)
        outer = self._norm_sizes("final") | {"head": self._bytes(shape.vocabulary, shape.hidden)}
        if shape.rotary:
            outer |= dict.fromkeys(("q_rotary", "k_rotary"), 2 * context * shape.head_size)
        else:
            outer["positions"] = 4 * context * shape.hidden
        outer["host"] = host_bytes
        self._outer = {name: window.reserve(size) for name, size in outer.items()}

        inner = self._norm_sizes("attention") | self._norm_sizes("feed_forward")
        inner |= {name: self._bytes(*sizes) for name, sizes in shape.matrices.items()}
        inner |= {f"{name}_bias": 4 * shape.matrices[name][0] for name in shape.biased}
        if shape.has_head_norms:
            inner |= dict.fromkeys(("q_gain", "k_gain"), 2 * shape.head_size)
        first = window.size
        self._inner = {name: window.reserve(size) for name, size in inner.items()}
        self._layer_bytes = window.size - first
        window.reserve((shape.layers - 1) * self._layer_bytes)

        window.begin_writable()
        items = whole(shape.head_size, spec.item_values)
        strips = items * spec.item_values // layout.strip
        #: One head's cache: a line for each item of keys, and each strip and scale of values.
        self.keys = self._lines(0, items, layout.key.size, spec.breadth)
        self.codes = self._lines(self.keys.end, strips, layout.strip_bytes, spec.item_values)
        self.scales = self._lines(self.codes.end, items * spec.chain, SCALE_BYTES, spec.lanes)
        self.cache_bytes = self.scales.end
        self._caches = window.reserve(shape.layers * batch * shape.kv_heads * self.cache_bytes)
        self.end = window.size

    def address(self, name: str, layer: int | None = None) -> int:
        return self._outer[name] if layer is None else self._inner[name] + layer * self._layer_bytes

    def cache(self, layer: int, sequence: int, head: int = 0) -> int:
        index = (layer * self.batch + sequence) * self.shape.kv_heads + head
        return self._caches + index * self.cache_bytes

    def group_bytes(self, inputs: int) -> int:
        """From one group of a matrix's rows to the next."""
        return self.layout.packed_bytes(whole(inputs, self.spec.item_values))

    def _bytes(self, outputs: int, inputs: int) -> int:
        return whole(outputs, self.spec.breadth) * self.group_bytes(inputs)

    def _norm_sizes(self, norm: str) -> dict[str, int]:
        hidden = self.shape.hidden
        return {f"{norm}_gain": 2 * hidden, f"{norm}_bias": 4 * hidden * self.shape.has_layer_norm}

    def _lines(self, offset: int, count: int, size: int, tile_tokens: int) -> Lines:
        stride = whole(self.context, tile_tokens) * tile_tokens * size
        return Lines(offset, count, size, stride + -stride % WINDOW_ALIGNMENT)


def spec_for(context: int, **options: Any) -> AcceleratorSpec:
    """The softmax row grows, by powers of two, where the default would not hold the context."""
    longest = max(AcceleratorSpec.max_row, 1 << (context - 1).bit_length())
    options.setdefault("max_row", longest)
    return AcceleratorSpec(**options)


def check_fit(spec: AcceleratorSpec, shape: ModelShape, context: int) -> None:
    """Refuse a chip that cannot run this model on this many tokens."""
    if context < 1:
        raise InputError(f"the context must be at least 1 token, not {context}")
    shape.check_length(context)
    if "keys" not in spec.encodings:
        raise InputError(
            f"the chip cannot write keys and values in {spec.b}, which needs a tensor scale; "
            "give the weights another format, such as e2m1_s3"
        )
    for function in ("softmax", shape.function):
        try:
            function_code(spec, function)
        except InputError as error:
            raise InputError(f"the model needs {function}, but {error}") from None
    if context > spec.max_row:
        raise InputError(
            f"attention over {context} tokens is longer than the accelerator's softmax row of "
            f"{spec.max_row}; raise --max-row"
        )
    if whole(shape.head_size, spec.item_values) > spec.input_items:
        raise InputError(
            f"the input buffer must hold a head of {shape.head_size}; raise --input-blocks"
        )
