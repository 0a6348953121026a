"""The software in the accelerator's export: a C driver and, with a model, a text generator."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import BlockTensor
from blockspike.models.chip_shapes import model_shape
from blockspike.models.generation import ending_tokens, load_checkpoint
from blockspike.models.loading import model_folder
from blockspike.runtime.c.driver import driver_files
from blockspike.runtime.c.model import model_files
from blockspike.runtime.decoder.image import Progress
from blockspike.runtime.decoder.memory_map import check_fit
from blockspike.support.errors import InputError

_MAKEFILE = """\
# `make generate` builds the text generator around the Verilated chip. It needs Verilator 5.
CFLAGS ?= -O2 -std=c99 -Wall -Wextra
OBJECTS = blockspike.o model.o generate.o simulated_board.o
RTL = $(wildcard ../rtl/accelerator.v ../rtl/accelerator_rams.v)

generate: $(OBJECTS) chip.cpp $(RTL)
\trm -f $@
\tverilator --cc --exe --build -j 0 -O3 --prefix Vunit --Mdir build -o ../$@ \\
\t\t-CFLAGS -I.. -LDFLAGS "$(addprefix ../,$(OBJECTS))" $(RTL) chip.cpp

$(OBJECTS): $(wildcard *.h)
"""


def software_files(
    spec: AcceleratorSpec,
    model: str | Path | None = None,
    *,
    context: int | None = None,
    calibrate: str | Path | None = None,
    weights: Mapping[str, BlockTensor] | None = None,
    progress: Progress = lambda what, done, total: None,
) -> dict[str, str | bytes]:
    """By their paths in the export. `context` is by default the most that chip and model take."""
    found: dict[str, str | bytes] = {**driver_files(spec)}
    if model is not None:
        shape = model_shape(model)
        context = min(spec.max_row, shape.positions or spec.max_row) if context is None else context
        check_fit(spec, shape, context)
        tensors = load_checkpoint(model, spec, calibrate, weights, progress)
        found |= model_files(spec, tensors, context, ending_tokens(model_folder(model)), progress)
        harness = files("blockspike.sim_tests.harness").joinpath("chip.cpp").read_bytes()
        bus = f"#define BUS_BYTES {spec.bus_bytes}\n"
        found |= {"chip.cpp": harness, "bus.h": bus, "Makefile": _MAKEFILE}
    elif context is not None or calibrate or weights is not None:
        raise InputError("--context, --calibrate and --weights are for a model; give --model")
    return {f"software/{name}": content for name, content in found.items()}
