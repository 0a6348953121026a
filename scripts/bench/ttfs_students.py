"""Trains the manual's teachers and students, unless build/ttfs holds them, and scores them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.explore.ttfs.energy import MODELS
from blockspike.explore.ttfs.estimate import estimate
from blockspike.explore.ttfs.students import evaluate
from blockspike.golden.ttfs.device import IN2O3, Integers, ideal_table
from blockspike.golden.ttfs.neuron import Layer
from blockspike.models.loading import model_digest
from blockspike.models.ttfs.dataset import Dataset, read_dataset
from blockspike.models.ttfs.evaluation import open_student
from blockspike.models.ttfs.export import export_layer
from blockspike.models.ttfs.job import BaseJob
from blockspike.models.ttfs.settings import DEFAULT_VARIATION, Schedule, Settings
from blockspike.models.ttfs.student import DESCRIPTION_FILE, STUDENT_FILES
from blockspike.models.ttfs.teacher import CONFIG_FILE
from blockspike.models.ttfs.training import Job, train
from blockspike.models.ttfs.tuning import tune
from blockspike.scripts.bench.record import Table
from blockspike.sim_tests.harness.ttfs import tiles
from blockspike.support.cache import cached_record, code_digest, digest
from blockspike.support.files import write_json
from blockspike.support.progress import progress_bars

FOLDER = Path("build/ttfs")
SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"
PAIRS = "cross-encoder/ms-marco-MiniLM-L6-v2"
#: Each task's folder, and the file in it that is scored.
TASKS = {
    "sst2": ("SST-2", "dev.tsv"),
    "mrpc": ("MRPC", "test.tsv"),
    "rte": ("RTE", "dev.tsv"),
    "stsb": ("STS-B", "dev.tsv"),
}
#: Each task's steps with 4 bits, and then with 1 bit.
STEPS = {"sst2": (400, 200), "mrpc": (150, 100), "rte": (150, 100), "stsb": (100, 200)}
#: A name starts with its task. Each run gives what it starts from, and its options.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "sst2-teacher": (SENTENCES, {}),
    "mrpc-teacher": (PAIRS, {"epochs": 2, "learning_rate": 0.7}),
    "rte-teacher": ("mrpc-teacher", {"epochs": 2, "learning_rate": 0.5}),
    "stsb-teacher": (SENTENCES, {"epochs": 2}),
    **{f"{t}-4": (f"{t}-teacher", {"max_steps": STEPS[t][0]}) for t in TASKS},
    **{f"{t}-1": (f"{t}-4", {"max_steps": STEPS[t][1], "weight_bits": 1}) for t in TASKS},
    "sst2-penalty": (
        "sst2-teacher",
        {"max_steps": 400, "dead_zone": 1, "spike_penalty": 3.0, "learning_rate": 3.0},
    ),
}
#: The SST-2 students whose spikes are compared.
CODINGS = {"Papers' coding": "sst2-4", "Silent zero": "sst2-penalty"}
SAMPLED_LAYER, SAMPLED_TOKENS = "blocks.2.query", 33


@dataclass(frozen=True)
class Students:
    glue: Path

    def tables(self) -> Iterator[Table]:
        yield self._accuracy()
        yield self._spikes()
        yield self._energy()

    def samples(self, neurons: int) -> dict[str, tuple[Layer, Integers]]:
        """One tile of a real layer in each coding, with its input levels."""
        found = {}
        for coding, name in CODINGS.items():
            student, _, corpus = open_student(self._made(name), self._rows(name).first(2))
            exported = export_layer(student, SAMPLED_LAYER, corpus, [0, 1], ideal_table(4, 3))
            found[coding] = next(tiles(exported.layer, neurons)), exported.inputs[:SAMPLED_TOKENS]
        return found

    def _accuracy(self) -> Table:
        lines: list[list[Any]] = []
        gaps: dict[int, list[tuple[float, float]]] = {4: [], 1: []}
        for task, (title, _) in TASKS.items():
            records = {bits: self._scored(f"{task}-{bits}") for bits in gaps}
            line = [title, records[4]["rows"], _points(records[4]["teacher"])]
            for bits, record in records.items():
                gaps[bits].append((record["gap"], record["gap_standard_error"]))
                line += [_points(record), _points(record, "gap", "gap_standard_error")]
            lines.append(line)
        means: list[str | None] = []
        for found in gaps.values():
            values, errors = np.transpose(found)
            pooled = {"score": values.mean(), "standard_error": np.linalg.norm(errors) / len(found)}
            means += [None, _points(pooled)]
        header = ["Task", "Rows", "Teacher", "4 bits", "Gap", "1 bit", "Gap"]
        return Table("ttfs-glue", header, [*lines, ["Mean", None, None, *means]])

    def _spikes(self) -> Table:
        records = {title: self._scored(name) for title, name in CODINGS.items()}
        most = max(record["spikes_per_token"] for record in records.values())
        lines = [
            [title, _points(record), record["spikes_per_token"], record["spikes_per_token"] / most]
            for title, record in records.items()
        ]
        return Table("ttfs-spikes", ["Student", "Accuracy", "Spikes a token", "Share"], lines)

    def _energy(self) -> Table:
        columns, header = [], ["Network"]
        for title, name in CODINGS.items():
            write_json(FOLDER / name / "dev.json", self._scored(name))
            record = estimate(FOLDER / name / "dev.json")
            columns += [record["totals"], record["paper_totals"]]
            header += [f"{title}: cheaper way", f"{title}: all events"]
        return Table("ttfs-energy", header, [[m, *(c[m] for c in columns)] for m in MODELS])

    def _scored(self, name: str) -> dict[str, Any]:
        folder, teacher = self._made(name), self._made(f"{_task(name)}-teacher")
        rows = self._rows(name)
        code = code_digest("models/ttfs", "explore/ttfs/students.py", "golden/ttfs")
        files = [(folder / file).read_bytes() for file in STUDENT_FILES]
        key = digest(code, model_digest(teacher), rows.path.read_bytes(), *files)
        return cached_record("ttfs", key, lambda: evaluate(folder, rows, teacher=str(teacher)))

    def _rows(self, name: str) -> Dataset:
        return read_dataset(self.glue.joinpath(*TASKS[_task(name)]))

    def _made(self, name: str) -> Path:
        out, (source, options) = FOLDER / name, RUNS[name]
        if (out / CONFIG_FILE).exists() or (out / DESCRIPTION_FILE).exists():
            return out
        kind = Schedule if name.endswith("teacher") else Settings
        settings = {key: value for key, value in options.items() if key in kind.options()}
        job: dict[str, Any] = {key: value for key, value in options.items() if key not in settings}
        job |= {"teacher": str(self._made(source)) if source in RUNS else source, "out": out}
        job["dataset"] = read_dataset(self.glue / TASKS[_task(name)][0] / "train.tsv")
        with progress_bars() as progress:
            if kind is Schedule:
                tune(BaseJob(settings=Schedule(batch_tokens=1024, **settings), **job), progress)
            else:
                device = IN2O3.with_variation(DEFAULT_VARIATION)
                train(Job(settings=Settings(epochs=9, **settings), device=device, **job), progress)
        return out


def _task(name: str) -> str:
    return name.partition("-")[0]


def _points(record: dict[str, Any], key: str = "score", error: str = "standard_error") -> str:
    return f"{100 * (record[key] or 0):.1f} +/- {100 * record[error]:.1f}"
