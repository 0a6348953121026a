"""A spec is one unit's validated parameters. It yields both the model and the circuit."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Option:
    """What the command line and the reference page need to know of a spec's field."""

    help: str
    kind: type
    choices: Sequence[Any] | None
    limits: tuple[int, int] | None

    def check(self, name: str, value: Any) -> Any:
        flag = "--" + name.replace("_", "-")
        if self.kind is int:
            if isinstance(value, bool) or not isinstance(value, Integral):
                raise InputError(f"{flag} must be a whole number, not {value!r}")
            value = int(value)  # Amaranth refuses NumPy integers
        if self.choices is not None and value not in self.choices:
            allowed = ", ".join(map(str, self.choices))
            raise InputError(f"{flag} must be one of {allowed}, not {value!r}")
        if self.limits is not None and not self.limits[0] <= value <= self.limits[1]:
            low, high = self.limits
            raise InputError(f"{flag} must be from {low} to {high}, not {value}")
        return value


def option(
    default: Any,
    help: str,
    *,
    kind: type | None = None,
    choices: Sequence[Any] | None = None,
    limits: tuple[int, int] | None = None,
) -> Any:
    """Declare a field that is also a command-line option: an int, bool or str.

    A default of None stands for a value that `Spec.validate` derives; give `kind` with it.
    """
    declared = Option(help, kind or type(default), choices, limits)
    return dataclasses.field(default=default, metadata={"option": declared})


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Base of every unit's spec. Subclasses are frozen, keyword-only dataclasses of options."""

    def __post_init__(self) -> None:
        for name, declared in self.options().items():
            if getattr(self, name) is not None:
                self.settle(name, declared.check(name, getattr(self, name)))
        self.validate()

    @classmethod
    def options(cls) -> dict[str, Option]:
        return {f.name: f.metadata["option"] for f in dataclasses.fields(cls) if f.metadata}

    def validate(self) -> None:
        """Refuse impossible combinations with InputError, and `settle` derived defaults."""

    def settle(self, name: str, value: Any) -> None:
        """Store a field's canonical value, so that equal designs have equal specs."""
        object.__setattr__(self, name, value)

    def parameters(self) -> dict[str, Any]:
        """Everything that shapes the hardware, as JSON values and free of file paths.

        The manifest, the Verilog header and the module name come from it.
        """
        return {name: getattr(self, name) for name in self.options()}

    @property
    def label(self) -> str:
        """A few words for the module name, such as the number format."""
        return ""

    def departures(self) -> dict[str, Any]:
        """The fields that a user must give to get this design: those not at their default."""
        fields = [f for f in dataclasses.fields(self) if f.init]
        given = {
            f.name: getattr(self, f.name) for f in fields if getattr(self, f.name) != f.default
        }
        # One at a time, since of two fields that imply each other, one must stay. Those that
        # are derived when left out go first.
        for name in [f.name for f in sorted(fields, key=lambda f: f.default is not None)]:
            rest = {key: value for key, value in given.items() if key != name}
            with suppress(InputError):
                if name in given and type(self)(**rest) == self:
                    given = rest
        return given

    @property
    def latency(self) -> int:
        """Cycles from the first accepted input beat to the first output beat, with no stalls.

        It is stated for the shortest job (one beat, `last` set), with which stimulus begins.
        """
        raise NotImplementedError

    @property
    def full_rate(self) -> bool:
        """Whether the unit takes an input beat every cycle while its outputs are taken."""
        return True

    def facts(self) -> dict[str, Any]:
        """Further manifest keys, such as `macs_per_cycle`."""
        return {}
