"""How quick the software quantiser is, beside peers that run in the same process."""

import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from blockspike.golden.linear.matmul import accumulate_products
from blockspike.golden.tensor import quantize
from blockspike.scripts.bench.record import BenchInputs, Row, Table, peak_megabytes

#: Each case's options, and torchao's nearest format.
_CASES: list[tuple[str, dict[str, Any], str]] = [
    ("bbfp4_2", {}, "mxfp6_e2m3"),
    ("mxfp6_e2m3", {}, "mxfp6_e2m3"),
    ("mxfp4", {}, "mxfp4"),
    ("mxfp8_e4m3", {}, "mxfp8_e4m3"),
    ("nvfp4", {}, "nvfp4"),
    ("bfp5_s2", {}, "mxfp6_e2m3"),
    ("bfp5_s2", {"rotate": True}, "mxfp6_e2m3"),
    ("mxfp4", {"scale_rule": "search"}, "mxfp4"),
]


def _cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return max(min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats)), 1e-9)


def _round_trip(x: Any, name: str, **options: Any) -> Any:
    return quantize(x, name, **options).dequantize()


def _torchao_rates(x: Any) -> dict[str, float]:
    if not find_spec("torchao"):
        return {}
    import torch
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    torch.set_num_threads(1)
    t = torch.from_numpy(x)
    encoders: dict[str, Callable[[], Any]] = {
        "mxfp6_e2m3": partial(MXTensor.to_mx, t, "fp6_e2m3"),
        "mxfp4": partial(MXTensor.to_mx, t, torch.float4_e2m1fn_x2),
        "mxfp8_e4m3": partial(MXTensor.to_mx, t, torch.float8_e4m3fn),
        "nvfp4": lambda: NVFP4Tensor.to_nvfp4(
            t, per_tensor_scale=per_tensor_amax_to_scale(t.abs().max())
        ),
    }

    def rate(encode: Callable[[], Any]) -> float:
        return t.numel() / _cpu_seconds(lambda: encode().dequantize(torch.float32), 2) / 1e6

    return {name: rate(encode) for name, encode in encoders.items()}


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    rng, side = np.random.default_rng(0), 64 if inputs.tiny else 4096
    x = rng.standard_normal((side, side), np.float32)
    peers = _torchao_rates(x)
    table: list[list[Any]] = []
    for name, options, nearest in _CASES:
        rate = x.size / _cpu_seconds(partial(_round_trip, x, name, **options)) / 1e6
        label = f"`{name}`" + "".join(f", `{key}={value!r}`" for key, value in options.items())
        peer = peers.get(nearest)
        table.append([label, rate, f"`{nearest}`", peer, peer and rate / peer])
    header = ["Format", "Million values a second", "torchao's nearest", "Its rate", "Ratio"]
    yield Table("quantiser-speed", header, table)

    for size in (100,) if inputs.tiny else (100, 1_000_000, 100_000_000):
        work = partial(_round_trip, rng.standard_normal(size, np.float32), "bbfp4_2")
        yield Row(f"quantize and dequantize {size:,} values: time", 1e3 * _cpu_seconds(work), "ms")
        yield Row(f"quantize and dequantize {size:,} values: memory", peak_megabytes(work), "MB")

    a, b = x[: side // 8, : side // 4], x[-side // 4 :, : side // 4]
    blas, sums = _cpu_seconds(partial(np.matmul, a, b.T)), np.zeros((len(a), len(b)), np.float32)
    products: list[list[Any]] = []
    for name in ("bbfp4_2", "bfp5_s2", "mxfp8_e4m3", "mxfp8_e5m2"):
        operands = (quantize(values, name) for values in (a, b))
        seconds = _cpu_seconds(partial(accumulate_products, sums, *operands))
        products.append([f"`{name}`", sums.size * a.shape[1] / seconds / 1e9, seconds / blas])
    yield Table("exact-product-speed", ["Format", "GMAC/s", "Time over float32 BLAS"], products)
