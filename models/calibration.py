"""Calibrating every layer in one forward pass.

The batch is run twice over: its first half stays in float and its second is emulated. Each layer is
rounded as the pass reaches it, so it sees the error of all the layers before it, and nothing need
be known of the model's structure.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from blockspike.golden.tensor import BlockTensor, real_array
from blockspike.models.feedback import LayerInputs, round_with_feedback, smoothing_shifts
from blockspike.models.operators import Operators
from blockspike.models.projections import Projection, is_norm
from blockspike.models.settings import Emulation
from blockspike.models.tensors import linear, storage, tensors_in, through
from blockspike.support.errors import InputError

Store = Callable[[Projection, BlockTensor], object]

_ADDITIONS = (torch.add, Tensor.add, Tensor.add_)


def as_batch(inputs: Any) -> Tensor:
    """One tensor, of float32 or of token numbers, from a batch or a list of batches."""
    listed = isinstance(inputs, list | tuple) and inputs and getattr(inputs[0], "ndim", 0) > 1
    parts = [torch.from_numpy(real_array(part).copy()) for part in (inputs if listed else [inputs])]
    if not parts[0].ndim or not parts[0].numel():
        raise InputError("the calibration batch is empty; give inputs with the batch axis first")
    if any(part.shape[1:] != parts[0].shape[1:] for part in parts):
        raise InputError("the calibration batches differ in shape; cut or pad them to one length")
    batch = torch.cat(parts)
    return batch.float() if batch.is_floating_point() else batch.long()


def calibrate(
    model: nn.Module, layers: list[Projection], emulation: Emulation, batch: Tensor, store: Store
) -> None:
    """Call `store` with the blocks of each layer that the batch reaches; it sets the weights."""
    survey = _Survey(layers)
    with ExitStack() as hooks:
        for module in filter(is_norm, model.modules()):
            hooks.enter_context(module.register_forward_hook(survey.note_norm))
        try:
            _run(model, batch[:1], survey)
        except InputError:
            raise
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"the model cannot run on the calibration batch: {error}") from None
    with suppress(_Finished):
        _run(model, batch, _Rounding(layers, emulation, store, survey, len(batch)))


class _Finished(Exception):
    """Every layer is rounded, and the rest of the pass would be wasted."""


class _Pass(Operators):
    """Stands in for each layer, and can act when a layer's output is added to a residual."""

    def __init__(self, layers: Sequence[Projection]) -> None:
        super().__init__(layers=layers, project=self.project)
        self._expected: dict[int, tuple[Tensor, Callable[[Tensor], object]]] = {}

    def project(self, layer: Projection, x: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def before_addition(self, output: Tensor, action: Callable[[Tensor], object]) -> Tensor:
        """If `output` is first used in an addition, give `action` the other term beforehand."""
        self._expected[storage(output)] = output, action
        return output

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in _ADDITIONS and len(args) == 2 and not kwargs:
            for term, other in (args, args[::-1]):
                alike = all(map(torch.is_tensor, args)) and term.shape == other.shape
                if alike and term.is_contiguous() and storage(term) in self._expected:
                    output, action = self._expected.pop(storage(term))
                    if output.numel() == other.numel():
                        action(other.reshape(output.shape))
        result = super().__torch_function__(func, types, args, kwargs)
        if torch.is_tensor(result):
            for used in tensors_in(args):
                if storage(used) != storage(result):  # more than a view
                    self._expected.pop(storage(used), None)
        return result


class _Survey(_Pass):
    """Finds the layers that run, those that follow a norm, and those that join a residual."""

    def __init__(self, layers: Sequence[Projection]) -> None:
        super().__init__(layers)
        self.reached: set[str] = set()
        self.joining: set[str] = set()
        self.after_norm: set[str] = set()
        # They are kept, so that no other tensor takes their address.
        self._normalised: dict[int, Tensor] = {}

    def note_norm(self, module: nn.Module, inputs: Any, output: Any) -> None:
        self._normalised.update({storage(part): part for part in tensors_in(output)})

    def project(self, layer: Projection, x: Tensor, bias: Tensor | None) -> Tensor:
        self.reached.add(layer.name)
        if storage(x) in self._normalised:
            self.after_norm.add(layer.name)
        output = linear(x, layer.weight, bias)
        return self.before_addition(output, lambda _: self.joining.add(layer.name))


class _Rounding(_Pass):
    def __init__(
        self,
        layers: Sequence[Projection],
        emulation: Emulation,
        store: Store,
        survey: _Survey,
        samples: int,
    ) -> None:
        super().__init__(layers)
        self._emulation, self._store, self._samples = emulation, store, samples
        self._survey, self._waiting = survey, set(survey.reached)
        self._last: tuple[Tensor, LayerInputs] | None = None

    def project(self, layer: Projection, x: Tensor, bias: Tensor | None) -> Tensor:
        inputs = self._inputs(layer, x)

        def finish(residual: Tensor | None) -> Tensor:
            if layer.name in self._waiting:
                drift = None if residual is None else torch.sub(*self._halves(residual))
                weight = layer.weight
                self._store(layer, round_with_feedback(weight, inputs, self._emulation, drift))
                self._waiting.remove(layer.name)
                if not self._waiting:
                    raise _Finished
            return linear(inputs.emulated, layer.weight, bias)

        joins = layer.name in self._survey.joining
        if self._waiting == {layer.name} and not joins:
            finish(None)  # a head's output would be huge
        output = x.new_empty(*x.shape[:-1], len(layer.weight))
        exact, emulated = self._halves(output)
        exact.copy_(linear(inputs.exact, layer.weight, bias))
        # Until a joining layer is rounded, its float output stands in for the emulated one.
        emulated.copy_(exact if joins else finish(None))
        if joins:
            self.before_addition(output, lambda residual: emulated.copy_(finish(residual)))
        return output

    def _halves(self, x: Tensor) -> Tensor:
        """The float half and the emulated one, each shaped samples x tokens x channels."""
        return x.reshape(2, self._samples, -1, x.shape[-1])

    def _inputs(self, layer: Projection, x: Tensor) -> LayerInputs:
        if self._last and self._last[0] is x:
            return self._last[1]
        whole = x.numel() and x.numel() // x.shape[-1] % (2 * self._samples) == 0
        if not whole or not (self._last or _alike(self._halves(x))):
            raise InputError(
                f"cannot calibrate {layer.name}: its input must be finite and have the batch "
                "as its first axis; convert without calibration"
            )
        (exact, emulated), shifts = self._halves(x), None
        if self._emulation.activations:
            # Only there are shifts free: a norm's gains can take them in.
            if self._emulation.smooth and layer.name in self._survey.after_norm:
                shifts = smoothing_shifts(exact)
            emulated = through(partial(self._emulation.round_inputs, shifts), emulated)
            emulated = emulated[..., : x.shape[-1]]
        assert self._emulation.weights
        self._last = x, LayerInputs(exact, emulated, shifts, self._emulation.weights)
        return self._last[1]


def _alike(halves: Tensor) -> bool:
    return torch.allclose(halves[0], halves[1], 1e-3, 1e-4)


def _run(model: nn.Module, batch: Tensor, one_pass: _Pass) -> None:
    options = {"use_cache": False} if isinstance(model, PreTrainedModel) else {}
    with ExitStack() as restore:
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
        model.eval()
        with one_pass:
            model(torch.cat([batch, batch]), **options)
