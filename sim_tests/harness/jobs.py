"""A job: the words to send on each of a design's streams, and those that must come back."""

from typing import Any

from blockspike.golden.spec import Spec
from blockspike.golden.traffic import Traffic
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.wires import plain_ports, streams_of


def make_job(
    unit: Unit[Any], spec: Spec, manifest: dict[str, Any], inputs: Traffic
) -> dict[str, Any]:
    """Plain values only, so that it can be handed to a simulator's own Python.

    Each stream has its `valid` and `ready` ports, the widths of its other `ports`, and `beats`
    with one integer a port. Requests to a memory are not known beforehand, and have None.
    """
    streams, expected = streams_of(manifest), unit.model(spec, inputs)
    memories = {
        name: streams[f"{name}_response"].words({"data": image})
        for name, image in unit.memories(spec).items()
    }
    job: dict[str, Any] = {"inputs": {}, "outputs": {}, "memories": memories}
    for name, stream in streams.items():
        if stream.is_input:
            beats: Any = stream.words(inputs[name]) if name in inputs else []
        else:
            beats = (
                None if name.removesuffix("_request") in memories else stream.words(expected[name])
            )
        job["inputs" if stream.is_input else "outputs"][name] = {
            "valid": stream.valid,
            "ready": stream.ready,
            "ports": {port.name: port.width for port in stream.fields.values()},
            "beats": beats,
        }
    setup = [name for name in unit.setup_streams if name in streams]
    due = [name for name, stream in job["outputs"].items() if stream["beats"] is not None]
    return job | {
        "clocked": "clk" in manifest["ports"],
        "setup": setup,
        "plain": {way: plain_ports(manifest, way) for way in ("input", "output")},
        # The streams between which latency is measured.
        "main": (
            next(n for n in ("i", *inputs) if n in inputs and n not in setup),
            "o" if "o" in due else due[0],
        ),
    }
