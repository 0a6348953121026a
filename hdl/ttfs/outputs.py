"""The three ways in which a layer sends a window's result on its stream `out`."""

from collections.abc import Sequence
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value, signed

from blockspike.golden.ttfs.spec import BITS_A_STAGE, LayerSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import register
from blockspike.hdl.ttfs.membrane import Membrane
from blockspike.hdl.ttfs.timing import Schedule, step_at
from blockspike.hdl.ttfs.window import Window, above_threshold


def send_membranes(m: Module, out: Any, window: Window, neurons: Sequence[Membrane]) -> None:
    m.d.comb += [
        out.valid.eq(window.firing),
        out.payload.membranes.eq(Mux(window.error, 0, Cat(neuron.value for neuron in neurons))),
        out.payload.error.eq(window.error),
        window.finish.eq(out.valid & out.ready),
    ]


def send_spikes(
    m: Module,
    spec: LayerSpec,
    out: Any,
    window: Window,
    neurons: Sequence[Membrane],
    threshold: Value,
    dead_zone: Value | None,
) -> None:
    """One event a cycle. Time stands still until a step's spikes have all left."""
    schedule = Schedule(m, spec, threshold, window.firing, window.finish)
    forced = muted = Const(0)
    if dead_zone is not None:
        step = step_at(m, spec, schedule.time, "firing_step")
        forced = named(m, "final_step", step == spec.steps - 1)
        muted = _in_dead_zone(m, step, dead_zone)
    above = above_threshold(m, window, schedule, neurons, forced)
    beat, count = out.payload, len(above)
    fired, pending = Signal(count, name="fired"), Signal(count, name="pending")
    rest, first = Signal(count, name="rest"), Signal(count, name="first")
    free, closing = Signal(name="free"), Signal(name="last_pending")
    masks = [sum(1 << n for n in range(count) if n >> b & 1) for b in range(len(beat.index))]
    m.d.comb += [
        rest.eq(pending & (pending - 1)),
        first.eq(pending & ~rest),
        free.eq(~out.valid | out.ready & ~rest.any()),
        schedule.advance.eq(free & window.firing),
        window.finish.eq(free & schedule.closed),
        out.valid.eq(pending.any() | closing),
        beat.index.eq(Cat((first & mask).any() for mask in masks)),
        beat.time.eq(register(m, schedule.time, free, "shown_time")),
        beat.last.eq(closing),
        beat.error.eq(register(m, window.error, free, "shown_error")),
    ]
    with m.If(free):
        m.d.sync += [
            pending.eq(Mux(muted, 0, above & ~fired)),
            fired.eq(above),
            closing.eq(schedule.closed),
        ]
    with m.Elif(out.ready):
        m.d.sync += pending.eq(rest)


def send_quotients(
    m: Module,
    spec: LayerSpec,
    out: Any,
    window: Window,
    neurons: Sequence[Membrane],
    threshold: Value,
    dead_zone: Value | None,
) -> None:
    """The integer baseline: one shared, pipelined divider takes a neuron each cycle.

    Each stage holds a neuron's work or, after the last neuron, the closing beat.
    """
    beat, moves = out.payload, Signal(name="divider_moves")
    chosen = _turns(m, "chosen", spec.neurons, moves & window.firing)
    m.d.comb += window.finish.eq(moves & (chosen == spec.neurons))
    remainder = Signal(signed(spec.membrane_bits), name="dividend")
    m.d.comb += remainder.eq(Array([*(neuron.value for neuron in neurons), 0])[chosen])
    valid, error, below = window.firing, window.error, Const(0, 0)
    for done, place in enumerate(reversed(range(spec.bits)), 1):
        remainder, short = _divide_once(m, spec, remainder, threshold, place)
        below = Cat(short, below)
        if done % BITS_A_STAGE == 0 or place == 0:
            later = Signal(name=f"valid_bit{place}")
            with m.If(moves):
                m.d.sync += later.eq(valid)
            valid, error = later, register(m, error, moves, f"error_bit{place}")
            below = register(m, below, moves, f"step_bit{place}")
            if place:
                remainder = register(m, remainder, moves, f"held_remainder{place}")

    # A step is its level's complement, so the bits that fell short spell it.
    step, muted = below, below == spec.steps
    if dead_zone is not None:
        step = named(m, "clipped_step", Cat(below[0] & ~below[1:].all(), below[1:]))
        muted = _in_dead_zone(m, step, dead_zone)
    shown = _turns(m, "shown", spec.neurons, moves & valid)
    m.d.comb += [
        beat.last.eq(shown == spec.neurons),
        beat.index.eq(Mux(beat.last, 0, shown)),
        beat.time.eq(Mux(beat.last, spec.silent, step)),
        beat.error.eq(error),
        out.valid.eq(valid & (beat.last | ~muted & ~error)),
        moves.eq(~out.valid | out.ready),
    ]


def _turns(m: Module, name: str, neurons: int, moves: Value) -> Signal:
    """Counts the neurons, then one more for the closing beat, and starts again."""
    turn = Signal(range(neurons + 1), name=name)
    with m.If(moves):
        m.d.sync += turn.eq(Mux(turn == neurons, 0, turn + 1))
    return turn


def _divide_once(
    m: Module, spec: LayerSpec, value: Value, threshold: Value, place: int
) -> tuple[Value, Value]:
    """One step of restoring division: what later steps divide, and whether the level's bit is 0.

    A negative value gives all zeros and a large one all ones, so no clipping is needed.
    """
    remainder = Signal(signed(spec.membrane_bits), name=f"remainder{place}")
    divisor = threshold.shift_left(place)
    if spec.signed and place == spec.bits - 1:
        # Levels are offset by this bit's worth, so only the sign decides it.
        m.d.comb += remainder.eq(Mux(value[-1], value + divisor, value))
        return remainder, value[-1]
    if place == 0:
        return value, value < divisor
    difference = Signal(signed(spec.membrane_bits + 1), name=f"difference{place}")
    m.d.comb += [
        difference.eq(value - divisor),
        remainder.eq(Mux(difference[-1], value, difference)),
    ]
    return remainder, difference[-1]


def _in_dead_zone(m: Module, step: Value, dead_zone: Value) -> Value:
    """Steps up to the middle one stand for ~low, and later ones for -1 - low."""
    low, negative = step[:-1], step[-1]
    return named(m, "in_dead_zone", Mux(negative, low < dead_zone, ~low <= dead_zone))
