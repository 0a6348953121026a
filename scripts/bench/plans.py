"""The published plans, and how long planning takes."""

import json
import random
import shlex
from collections.abc import Iterator
from typing import Any

from blockspike.explore.costs import Flow
from blockspike.explore.plan.advice import rows as flat
from blockspike.explore.plan.plots import fronts
from blockspike.explore.plan.run import plan
from blockspike.scripts.bench.meter import HEADER, metered
from blockspike.scripts.bench.record import BenchInputs, Picture, Table
from blockspike.support.files import scratch_folder
from blockspike.synth.library import load_library

#: Every size is held, so that one small chip is all that is synthesised.
TINY: dict[str, Any] = {"columns": 4, "chain": 2, "stages": 2, "lanes": 4, "bus_bits": 256}
TINY |= {"rows": 4, "function": "softmax,silu", "format": "bbfp4_2", "context": 32}
LLAMA_3_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
_SHOWN = {
    "recipe": "Format",
    "columns": "Columns",
    "bus_bits": "Bus bits",
    "total_mm2": "mm2",
    "period_ns": "Period, ns",
    "prefill_rate": "Prefill, tokens/s",
    "decode_rate": "Decode, tokens/s",
    "prefill_mj": "Prefill, mJ a token",
    "decode_mj": "Decode, mJ a token",
    "limits": "Limits",
    "marks": "Extrapolated",
}


def rows(inputs: BenchInputs) -> Iterator[Table | Picture]:
    flow, held = Flow(load_library(inputs.liberty)), TINY if inputs.tiny else {}
    with scratch_folder() as folder:
        (llama := folder / "llama-3-8b.json").write_text(json.dumps(LLAMA_3_8B), encoding="utf-8")
        asked = [(inputs.model, 20, goal) for goal in ("prefill", "decode", "efficiency")]
        asked += [(str(llama), 50, goal) for goal in ("prefill", "decode")]
        lines: list[list[Any]] = []
        for model, area, goal in asked[:: 4 if inputs.tiny else 1]:
            found = plan(model, area=area, maximise=goal, flow=flow, **held)
            if not lines:
                yield Picture("plan", fronts(found))
            name = "Llama-3-8B" if model == str(llama) else found["model"].rpartition("/")[2]
            lines.append([name, area, goal, *map(flat([found["best"]])[0].get, _SHOWN)])
        yield Table("plans", ["Model", "`--area`", "`--maximise`", *_SHOWN.values()], lines)
        if inputs.tiny:
            return

        # The budget's last digits make a question that the cache has not answered before.
        options = f" --area {20 + random.random() / 1000} --json"
        if library := inputs.liberty:
            path = library.absolute() if library.exists() else library
            options += f" --liberty {shlex.quote(str(path))}"
        lines = [
            [f"`blockspike plan`, {what}", *metered(f"plan {shlex.quote(model)}{options}", folder)]
            for what, model in (
                ("SmolLM2-135M", inputs.model),
                ("Llama-3-8B's shapes", llama.name),
                ("the same again", llama.name),
            )
        ]
        yield Table("plan-speed", HEADER, lines)
