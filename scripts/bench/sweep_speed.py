"""How long the default sweep takes."""

from collections.abc import Iterator

from blockspike.scripts.bench.meter import HEADER, metered
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.support.files import scratch_folder


def rows(inputs: BenchInputs) -> Iterator[Table]:
    line = "sweep --out ." + " --formats bfp2 --units dot_core --set lanes=2" * inputs.tiny
    with scratch_folder() as folder:
        env = simulator_env("icarus") | {"BLOCKSPIKE_CACHE": str(folder / "cache")}
        lines = [
            [f"`blockspike sweep`, {state}", *metered(line, folder, env)]
            for state in ("with an empty cache", "when nothing has changed")
        ]
    yield Table("speed-sweep", HEADER, lines)
