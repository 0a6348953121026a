"""A training loop that survives being killed. Checkpoints are safetensors, never pickles."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path

FILE_VERSION = 2
WARM_UP_SHARE = 0.05


class Checkpoint:
    """The state of one model and its optimiser, in a run with these `settings`.

    A saved run with other settings is refused, or with `overwrite` passed over.
    """

    def __init__(
        self,
        path: Path,
        model: nn.Module,
        optimizer: torch.optim.Adam,
        settings: dict[str, Any],
        overwrite: bool,
    ) -> None:
        self._path, self._model, self._optimizer = path, model, optimizer
        self._settings = json.loads(json.dumps({"version": FILE_VERSION, **settings}))
        self._overwrite = overwrite
        self._rates = [group["lr"] for group in optimizer.param_groups]
        self.step = 0

    def restore(self) -> bool:
        """Load the saved state, if there is one."""
        if not self._path.exists():
            return False
        try:
            with safe_open(self._path, "pt") as file:
                notes = file.metadata()
            saved = json.loads(notes["settings"])
            if saved["version"] == 1:
                # It has no record of the teacher's files, so their name must do.
                files = self._settings["teacher_files"]
                saved |= {"version": FILE_VERSION, "teacher_files": files, "spike_penalty": 0}
            if changed := [key for key, value in self._settings.items() if saved.get(key) != value]:
                if self._overwrite:
                    return False
                raise InputError(
                    f"the unfinished run in {self._path.parent} differs from this one in "
                    f"{', '.join(changed)}; repeat that run's command, choose another --out, or "
                    "start again with --overwrite"
                )
            tensors = load_file(self._path)
        except (SafetensorError, KeyError, TypeError) as error:
            raise InputError(
                f"cannot read {self._path} ({error}); delete it to start again"
            ) from None
        state: dict[int, dict[str, torch.Tensor]] = {}
        for name in [name for name in tensors if ":" in name]:
            index, key = name.split(":")
            state.setdefault(int(index), {})[key] = tensors.pop(name)
        self._model.load_state_dict(tensors)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        self.step = int(notes["step"])
        return True

    def save(self) -> None:
        tensors = dict(self._model.state_dict())
        for index, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{index}:{key}": value for key, value in state.items()}
        notes = {"settings": json.dumps(self._settings), "step": str(self.step)}
        with atomic_path(self._path) as scratch:
            save_file(tensors, scratch, notes)

    def optimise(
        self,
        steps: int,
        loss_at: Callable[[int], torch.Tensor],
        save_seconds: float,
        largest_gradient: float | None = None,
    ) -> Iterator[int]:
        """Take the remaining steps, yielding the count. Rates rise briefly, then fall to zero."""
        saved_at = time.monotonic()
        while self.step < steps:
            share = min((self.step + 1) / (WARM_UP_SHARE * steps), 1 - self.step / steps)
            for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * share
            loss = loss_at(self.step)
            if not loss.isfinite():
                raise InputError(f"training diverged at step {self.step}; lower --learning-rate")
            loss.backward()
            if largest_gradient:
                nn.utils.clip_grad_norm_(self._model.parameters(), largest_gradient)
            self._optimizer.step()
            self._optimizer.zero_grad()
            self.step += 1
            if time.monotonic() - saved_at >= save_seconds:
                self.save()
                saved_at = time.monotonic()
            yield self.step
