"""Making a PyTorch module compute as the hardware would."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn

from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.rows import Floats
from blockspike.golden.smoothing import Shifts, input_shifts, shifted
from blockspike.golden.tensor import BlockTensor
from blockspike.models.activations import expose_gelus
from blockspike.models.attention import AttentionOperands
from blockspike.models.baselines import fit_layers
from blockspike.models.calibration import as_batch, calibrate
from blockspike.models.layer_errors import ErrorTally
from blockspike.models.operators import Operators
from blockspike.models.projections import Projection, find_projections
from blockspike.models.settings import Emulation
from blockspike.models.tensors import ArrayFunction, linear, storage, through
from blockspike.support.errors import InputError

_MARK = "_blockspike_conversion"

#: The conversion whose module is running in this thread.
_running: ContextVar["Conversion | None"] = ContextVar("running", default=None)


class Conversion:
    """A module that `convert` has changed, and what was done to it."""

    def __init__(self, model: nn.Module, emulation: Emulation, measure_errors: bool) -> None:
        self.model, self.emulation = model, emulation
        self.projections: list[Projection] = []
        if emulation.quantises:
            self.projections = find_projections(model, emulation.skip, emulation.head)
        #: How often each nonlinear function has been emulated, and "attention".
        self.calls: Counter[str] = Counter()
        self._unit = emulation.unit
        self._tallies: dict[str, dict[str, ErrorTally]] | None = (
            {name: {} for name in self.layers} if measure_errors else None
        )
        self._blocks: dict[str, BlockTensor] = {}
        self._paddings: dict[str, Tensor] = {}
        self._scheme_rounders: dict[str, ArrayFunction] = {}

    @property
    def layers(self) -> list[str]:
        """The names of the linear layers that are quantised."""
        return [layer.name for layer in self.projections]

    def weights(self) -> dict[str, BlockTensor]:
        """The quantised weights by layer, shaped out x in."""
        if self.emulation.weights is None:
            raise InputError("the weights are not in blocks; give a block format for them")
        return {name: self._blocks[name] for name in self.layers}

    def errors(self) -> dict[str, dict[str, dict[str, float | None]]]:
        """By layer, the error of its "weights" and of all "activations" that it has been given."""
        if self._tallies is None:
            raise InputError("errors were not measured; convert with measure_errors=True")
        return {
            name: {operand: tally.summary() for operand, tally in tallies.items()}
            for name, tallies in self._tallies.items()
        }

    def _quantise_weights(
        self,
        calibration: Tensor | None,
        ready: Mapping[str, BlockTensor],
        progress: Callable[[int, int], object],
    ) -> None:
        emulation = self.emulation
        if not (emulation.weights or emulation.scheme):
            return
        for layer in self.projections:
            if not layer.weight.isfinite().all():
                raise InputError(f"the weights of {layer.name} hold a NaN or an infinity")
        if (scheme := emulation.scheme) and calibration is not None:
            self._scheme_rounders = fit_layers(scheme, self.model, self.projections, calibration)
            return

        def store(layer: Projection, blocks: BlockTensor) -> None:
            if self._tallies is not None:
                tally = self._tallies[layer.name]["weights"] = ErrorTally()
                original = shifted(layer.weight.numpy(), input_shifts(blocks), 1)
                tally.add_weights(original, blocks, emulation.rounding)
            self._blocks[layer.name] = blocks
            layer.weight.copy_(torch.from_numpy(blocks.dequantize()))
            if blocks.shape != blocks.codes.shape:
                whole = BlockTensor(blocks.format, blocks.codes, blocks.scales).dequantize()
                padding = whole[:, blocks.shape[1] :] * blocks.tensor_scale
                self._paddings[layer.name] = torch.from_numpy(padding).float()
            progress(len(self._blocks), len(self.projections))

        if calibration is not None:
            calibrate(self.model, self.projections, emulation, calibration, store)
        for layer in self.projections:
            if layer.name in ready:
                store(layer, ready[layer.name])
            elif layer.name not in self._blocks:
                store(layer, emulation.quantize_weights(layer.weight.numpy()))

    def _untie(self) -> None:
        """Give a layer weights of its own where, say, an embedding that stays in float has them."""
        users = Counter(
            storage(p) for module in self.model.modules() for p in module.parameters(False)
        )
        for layer in self.projections:
            weight = layer.module.weight
            if users[storage(weight)] > 1:
                users[storage(weight)] -= 1
                layer.module.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)

    def _install(self) -> None:
        if "gelu" in self.emulation.functions:
            expose_gelus(self.model)
        for module in self.model.modules():  # any part may be called by itself
            plain = module.forward
            vars(module)["forward"] = update_wrapper(partial(self._forward, plain), plain)
            setattr(module, _MARK, True)

    def _forward(self, plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if _running.get() is self:
            return plain(*args, **kwargs)
        emulation = self.emulation
        operators = Operators(
            emulation.functions,
            self._evaluate,
            AttentionOperands(emulation) if emulation.attention else None,
            self.projections,
            partial(self._project, _InputRounder(emulation)),
        )
        token = _running.set(self)
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False), operators:
                result = plain(*args, **kwargs)
        finally:
            _running.reset(token)
        operators.check_finished()
        self.calls += operators.calls
        return result

    def _project(
        self, rounder: "_InputRounder", layer: Projection, x: Tensor, bias: Tensor | None
    ) -> Tensor:
        width = x.shape[-1]
        if self.emulation.activations:
            shifts = input_shifts(self._blocks.get(layer.name))
            if self._tallies is not None:
                tally = self._tallies[layer.name].setdefault("activations", ErrorTally())
                tally.add_inputs(shifted(x.detach().float().numpy(), shifts, -1), self.emulation)
            x = rounder(x, shifts)
        elif self._scheme_rounders:
            x = through(self._scheme_rounders[layer.name], x)
        if x.shape[-1] != width:  # a rotated block's padding
            x, padding = x.tensor_split([width], -1)
            if layer.name in self._paddings:
                return linear(x, layer.weight, bias) + linear(padding, self._paddings[layer.name])
        return linear(x, layer.weight, bias)

    def _evaluate(self, name: str, x: Floats) -> Floats:
        # The unit's model would round to FP16 itself, but PyTorch does so ten times sooner.
        halves = torch.from_numpy(x).half().numpy()
        return evaluate(name, halves, self._unit, clamp=self.emulation.clamp)


class _InputRounder:
    """Rounds layers' inputs; only once where queries, keys and values have the same."""

    def __init__(self, emulation: Emulation) -> None:
        self._emulation = emulation
        self._last: tuple[Tensor, bytes | None, Tensor] | None = None

    def __call__(self, x: Tensor, shifts: Shifts | None) -> Tensor:
        # Values are compared, since a tensor can change without PyTorch's knowledge.
        last, key = self._last, None if shifts is None else shifts.tobytes()
        if last is None or last[1] != key or not torch.equal(last[0], x):
            rounded = through(partial(self._emulation.round_inputs, shifts), x)
            last = self._last = x.clone(), key, rounded
        return last[2]


def convert(
    model: nn.Module,
    emulation: Emulation | str,
    *,
    calibration: Any = None,
    weights: Mapping[str, BlockTensor] | None = None,
    measure_errors: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Conversion:
    """Change `model`, in place and for inference only, to compute as `emulation` or a format says.

    `calibration` is a batch of inputs, the batch axis first, or a list of such batches. Weights are
    rounded on it with error feedback. Or `weights` gives the blocks of an earlier conversion.
    `progress` hears how many layers' weights are done, and of how many.
    """
    if not isinstance(emulation, Emulation):
        emulation = Emulation(emulation)
    if any(hasattr(module, _MARK) for module in model.modules()):
        raise InputError(
            "this module is already converted; convert a fresh copy of the float model"
        )
    if any(p.dtype != torch.float32 or not p.is_cpu for p in model.parameters()):
        raise InputError("emulation runs in float32 on the CPU; call model.float().cpu() first")
    emulation.check_uses(calibration is not None, weights is not None, measure_errors)
    batch = None if calibration is None else as_batch(calibration)
    conversion = Conversion(model, emulation, measure_errors)
    if weights is not None:
        wanted = {p.name: (emulation.weights, p.weight.shape) for p in conversion.projections}
        if batch is not None or wanted != {k: (v.format, v.shape) for k, v in weights.items()}:
            raise InputError(
                "weights= must hold just the layers to be quantised, in the emulation's format, "
                "and takes the place of calibration="
            )
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        conversion._untie()
        conversion._quantise_weights(batch, weights or {}, progress)
    conversion._install()
    return conversion
