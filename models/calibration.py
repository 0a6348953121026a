"""Calibrating every layer in one forward pass.

The batch is run twice over: its first half stays in float and its second is emulated. Each layer is
rounded as the pass reaches it, so it sees the error of all the layers before it, and nothing need
be known of the model's structure.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from blockspike.golden.tensor import BlockTensor
from blockspike.models.feedback import LayerInputs, round_with_feedback, smoothing_shifts
from blockspike.models.operators import Operators, through
from blockspike.models.projections import Projection
from blockspike.models.settings import Emulation
from blockspike.support.errors import InputError

Forward = Callable[[Tensor], Tensor]

_ADDITIONS = (torch.add, Tensor.add, Tensor.add_)


def calibrate(
    model: nn.Module,
    layers: list[Projection],
    emulation: Emulation,
    batch: Tensor,
    store: Callable[[Projection, BlockTensor], object],
) -> None:
    """Call `store` with the blocks of each layer that the batch reaches; it sets the weights."""
    if not batch.ndim or not batch.numel():
        raise InputError("the calibration batch is empty; give inputs with the batch axis first")
    survey = _Survey()
    with ExitStack() as hooks:
        for module in model.modules():
            if "Norm" in type(module).__name__:
                hooks.enter_context(module.register_forward_hook(survey.note_norm))
        _run(model, layers, batch[:1], survey)
    with suppress(_Finished):
        _run(model, layers, batch, _Rounding(emulation, store, survey))


class _Finished(Exception):
    """Every layer is rounded, and the rest of the pass would be wasted."""


class _Pass(TorchFunctionMode):
    """Stands in for each layer, and can act when a layer's output is added to a residual."""

    def __init__(self) -> None:
        super().__init__()
        self._expected: dict[int, tuple[Tensor, Callable[[Tensor], object]]] = {}

    def forward(self, layer: Projection, plain: Forward, input: Tensor) -> Tensor:
        raise NotImplementedError

    def before_addition(self, output: Tensor, action: Callable[[Tensor], object]) -> Tensor:
        """If `output` is first used in an addition, give `action` the other term beforehand."""
        self._expected[output.data_ptr()] = output, action
        return output

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in _ADDITIONS and len(args) == 2 and not kwargs:
            for term, other in (args, args[::-1]):
                alike = all(map(torch.is_tensor, args)) and term.shape == other.shape
                if alike and term.is_contiguous() and term.data_ptr() in self._expected:
                    output, action = self._expected.pop(term.data_ptr())
                    if output.numel() == other.numel():
                        action(other.reshape(output.shape))
        result = func(*args, **kwargs or {})
        if torch.is_tensor(result):
            for used in filter(torch.is_tensor, args):
                if used.data_ptr() != result.data_ptr():  # more than a view
                    self._expected.pop(used.data_ptr(), None)
        return result


class _Survey(_Pass):
    """Finds the layers that run, those that follow a norm, and those that join a residual."""

    def __init__(self) -> None:
        super().__init__()
        self.reached: set[str] = set()
        self.after_norm: set[str] = set()
        self.joining: set[str] = set()
        self._normalised: list[Tensor] = []

    def note_norm(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self._normalised.append(output)

    def forward(self, layer: Projection, plain: Forward, input: Tensor) -> Tensor:
        self.reached.add(layer.name)
        if any(input is output for output in self._normalised):
            self.after_norm.add(layer.name)
        return self.before_addition(plain(input), lambda _: self.joining.add(layer.name))


class _Rounding(_Pass):
    def __init__(
        self,
        emulation: Emulation,
        store: Callable[[Projection, BlockTensor], object],
        survey: _Survey,
    ) -> None:
        super().__init__()
        self._emulation, self._store = emulation, store
        self._survey, self._waiting = survey, set(survey.reached)
        self._last: tuple[Tensor, LayerInputs] | None = None

    def forward(self, layer: Projection, plain: Forward, input: Tensor) -> Tensor:
        inputs = self._inputs(layer, input)
        # Until the layer is rounded, its float output stands in for the emulated one.
        output = torch.cat([plain(inputs.exact)] * 2)

        def finish(residual: Tensor | None) -> None:
            if layer.name in self._waiting:
                drift = None if residual is None else torch.sub(*residual.chunk(2))
                self._store(
                    layer, round_with_feedback(layer.weight, inputs, self._emulation, drift)
                )
                self._waiting.remove(layer.name)
                if not self._waiting:
                    raise _Finished
            output[len(output) // 2 :] = plain(inputs.emulated)

        if layer.name in self._survey.joining:
            return self.before_addition(output, finish)
        finish(None)
        return output

    def _inputs(self, layer: Projection, input: Tensor) -> LayerInputs:
        if self._last and self._last[0] is input:
            return self._last[1]
        exact, emulated = input.tensor_split(2)
        halved = len(exact) == len(emulated)
        if not halved or not (self._last or torch.allclose(exact, emulated, 1e-3, 1e-4)):
            raise InputError(
                f"cannot calibrate {layer.name}: its input must be finite and have the batch "
                "as its first axis; convert without calibration"
            )
        shifts = None
        if self._emulation.activations:
            # Only there are shifts free: a norm's gains can take them in.
            shifts = smoothing_shifts(exact) if layer.name in self._survey.after_norm else None
            emulated = through(partial(self._emulation.round_inputs, shifts), emulated)
        self._last = input, LayerInputs(exact, emulated, shifts)
        return self._last[1]


def _run(model: nn.Module, layers: list[Projection], batch: Tensor, one_pass: _Pass) -> None:
    options = {"use_cache": False} if isinstance(model, PreTrainedModel) else {}
    with ExitStack() as restore, Operators(), one_pass:
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
        model.eval()
        for layer in layers:
            vars(layer.module)["forward"] = partial(one_pass.forward, layer, layer.module.forward)
            restore.callback(delattr, layer.module, "forward")
        model(torch.cat([batch, batch]), **options)
