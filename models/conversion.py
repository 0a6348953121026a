"""Making a PyTorch module compute as the hardware would."""

from collections import Counter
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from blockspike.golden.rounding import Floats, encode_units, in_units
from blockspike.golden.smoothing import Shifts, input_shifts, shifted, with_shifts
from blockspike.golden.tensor import BlockTensor, as_blocks, from_blocks
from blockspike.models.calibration import calibrate
from blockspike.models.layer_errors import ErrorTally
from blockspike.models.operators import ArrayFunction, Operators, through
from blockspike.models.projections import Projection, find_projections
from blockspike.models.settings import Emulation
from blockspike.support.errors import InputError

_MARK = "_blockspike_conversion"


class Conversion:
    """A module that `convert` has changed, and what was done to it."""

    def __init__(self, model: nn.Module, emulation: Emulation, measure_errors: bool) -> None:
        self.model, self.emulation = model, emulation
        weights, activations = emulation.weights, emulation.activations
        self.projections = find_projections(model, emulation.skip) if weights or activations else []
        self.operators = Operators(
            {name: partial(_on_fp16, f) for name, f in emulation.nonlinear_functions().items()},
            partial(emulation.round, activations) if activations and emulation.attention else None,
        )
        self._tallies: dict[str, dict[str, ErrorTally]] | None = (
            {name: {} for name in self.layers} if measure_errors else None
        )
        # Exponents are all that is kept beside the model's own weights: they give back the codes.
        self._exponents: dict[str, NDArray[Any]] = {}
        self._shifts: dict[str, Shifts | None] = {}
        self._last_input: tuple[Tensor, int, Shifts | None, Tensor] | None = None

    @property
    def layers(self) -> list[str]:
        """The names of the linear layers that are quantised."""
        return [layer.name for layer in self.projections]

    def weights(self) -> dict[str, BlockTensor]:
        """The quantised weights by layer, shaped out x in."""
        fmt = self.emulation.weights
        if fmt is None:
            raise InputError("the weights are in float; give a format for them")
        tensors = {}
        for layer in self.projections:
            exponents, shifts = self._exponents[layer.name], self._shifts[layer.name]
            values = shifted(layer.weight.numpy(), shifts, 1)
            blocks = np.ascontiguousarray(as_blocks(values, fmt.block_size))
            units = in_units(np.abs(blocks), exponents.reshape(-1), fmt)
            codes = encode_units(units, blocks < 0, fmt, "nearest-even")
            tensor = BlockTensor(fmt, from_blocks(codes, values.shape), exponents)
            tensors[layer.name] = with_shifts(tensor, shifts)
        return tensors

    def errors(self) -> dict[str, dict[str, dict[str, float | None]]]:
        """By layer, the error of its "weights" and of all "activations" that it has been given."""
        if self._tallies is None:
            raise InputError("errors were not measured; convert with measure_errors=True")
        return {
            name: {operand: tally.summary() for operand, tally in tallies.items()}
            for name, tallies in self._tallies.items()
        }

    def _tally(self, layer: Projection, operand: str, values: Floats, blocks: BlockTensor) -> None:
        if self._tallies is not None:
            tally = self._tallies[layer.name].setdefault(operand, ErrorTally())
            tally.add(values, blocks, self.emulation.rounding)

    def _quantise_weights(
        self, calibration: Tensor | None, progress: Callable[[int, int], object]
    ) -> None:
        if (fmt := self.emulation.weights) is None:
            return
        for layer in self.projections:
            if not layer.weight.isfinite().all():
                raise InputError(f"the weights of {layer.name} hold a NaN or an infinity")

        def store(layer: Projection, blocks: BlockTensor) -> None:
            shifts = self._shifts[layer.name] = input_shifts(blocks)
            self._tally(layer, "weights", shifted(layer.weight.numpy(), shifts, 1), blocks)
            self._exponents[layer.name] = blocks.exponents
            layer.weight.copy_(torch.from_numpy(blocks.dequantize()))
            progress(len(self._exponents), len(self.projections))

        self._untie()
        if calibration is not None:
            calibrate(self.model, self.projections, self.emulation, calibration, store)
        for layer in self.projections:
            if layer.name not in self._exponents:
                store(layer, self.emulation.quantize(fmt, layer.weight.numpy()))

    def _untie(self) -> None:
        """Give a layer weights of its own where, say, an embedding that stays in float has them."""
        users = Counter(
            p.data_ptr() for module in self.model.modules() for p in module.parameters(False)
        )
        for layer in self.projections:
            weight = layer.module.weight
            if users[weight.data_ptr()] > 1:
                users[weight.data_ptr()] -= 1
                layer.module.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)

    def _install(self) -> None:
        self.operators.expose_gelus(self.model)
        plain = self.model.forward
        vars(self.model)["forward"] = update_wrapper(partial(self._forward, plain), plain)
        if self.emulation.activations:
            for layer in self.projections:
                layer.on_input(partial(self._quantise_input, layer))
        for module in self.model.modules():
            setattr(module, _MARK, True)

    def _forward(self, plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            with torch.no_grad(), self.operators:
                return plain(*args, **kwargs)
        finally:
            self._last_input = None

    def _quantise_input(self, layer: Projection, x: Tensor) -> Tensor:
        fmt, shifts = self.emulation.activations, self._shifts.get(layer.name)
        assert fmt is not None
        if self._tallies is not None:
            values = shifted(x.detach().numpy(), shifts, -1)
            self._tally(layer, "activations", values, self.emulation.quantize(fmt, values))
        rounded = partial(through, partial(self.emulation.round_inputs, shifts), x)
        if x.is_inference():  # such a tensor does not say whether it has changed
            return rounded()
        # Queries, keys and values are projections of one input.
        last = self._last_input
        if last is None or last[0] is not x or last[1] != x._version or last[2] is not shifts:
            last = self._last_input = x, x._version, shifts, rounded()
        return last[3]


def _on_fp16(function: ArrayFunction, x: Floats) -> Floats:
    # The unit's model would round to FP16 itself, but PyTorch does so ten times sooner.
    return function(torch.from_numpy(x).half().contiguous().numpy())


def convert(
    model: nn.Module,
    emulation: Emulation | str,
    *,
    calibration: Tensor | None = None,
    measure_errors: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Conversion:
    """Change `model`, in place and for inference only, to compute as `emulation` or a format says.

    `calibration` is one batch of inputs, the batch axis first, on which weights are rounded with
    error feedback. `progress` hears how many layers' weights are done, and of how many.
    """
    if not isinstance(emulation, Emulation):
        emulation = Emulation(emulation)
    if any(hasattr(module, _MARK) for module in model.modules()):
        raise InputError(
            "this module is already converted; convert a fresh copy of the float model"
        )
    if any(p.dtype != torch.float32 or not p.is_cpu for p in model.parameters()):
        raise InputError("emulation runs in float32 on the CPU; call model.float().cpu() first")
    if calibration is not None and emulation.weights is None:
        raise InputError("calibration needs a format for the weights; give --format")
    conversion = Conversion(model, emulation, measure_errors)
    with torch.no_grad():
        conversion._quantise_weights(calibration, progress)
    conversion._install()
    return conversion
