"""Orders a layer's instructions, so that each engine has work while the other's results are due."""

from collections.abc import Sequence
from heapq import heappop, heappush

from blockspike.golden.accelerator.accesses import accesses
from blockspike.golden.accelerator.instructions import RowOperation
from blockspike.runtime.decoder.emitter import Task
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.timing import timing


def schedule(memory: MemoryMap, tasks: Sequence[Task], latency: int) -> list[int]:
    """The tasks' indices, by when each would start if no engine idled while a task was ready."""
    engines = [isinstance(task.instruction, RowOperation) for task in tasks]
    followers = _followers(memory, tasks)
    blockers, ready_at = [0] * len(tasks), [0.0] * len(tasks)
    for later in followers:
        for index in later:
            blockers[index] += 1
    # For each engine, the tasks that nothing blocks: by when they are ready, and then by rank.
    due: list[list[tuple[float, int]]] = [[], []]
    ready: list[list[tuple[int, int]]] = [[], []]
    for index, count in enumerate(blockers):
        if not count:
            due[engines[index]].append((0.0, index))
    free, order = [0.0, 0.0], []
    for _ in tasks:
        start, engine = min(
            (free[e] if ready[e] else max(free[e], due[e][0][0]), e)
            for e in (0, 1)
            if ready[e] or due[e]
        )
        while due[engine] and due[engine][0][0] <= start:
            index = heappop(due[engine])[1]
            heappush(ready[engine], (tasks[index].rank, index))
        index = heappop(ready[engine])[1]
        order.append(index)
        found = timing(memory.layout, tasks[index].instruction, latency)
        free[engine] = start + found.busy
        for follower, reads in followers[index].items():
            if reads or engines[follower] != engine:
                ready_at[follower] = max(
                    ready_at[follower], free[engine] + found.tail + 2 * latency
                )
            blockers[follower] -= 1
            if not blockers[follower]:
                heappush(due[engines[follower]], (ready_at[follower], follower))
    return order


def _followers(memory: MemoryMap, tasks: Sequence[Task]) -> list[dict[int, bool]]:
    """For each task, the later ones that share its memory, and whether they read its result."""
    spans = sorted(
        (access.address, access.end, index, name == "result")
        for index, task in enumerate(tasks)
        for name, access in accesses(memory.layout, task.instruction).items()
        if access.address >= memory.window.writable
    )
    followers: list[dict[int, bool]] = [{} for _ in tasks]
    open_spans: list[tuple[int, int, bool]] = []
    for start, end, index, writes in spans:
        open_spans = [span for span in open_spans if span[0] > start]
        for _, other, other_writes in open_spans:
            if other != index and (writes or other_writes):
                first, later = sorted((index, other))
                reads = not (writes if later == index else other_writes)
                followers[first][later] = reads or followers[first].get(later, False)
        open_spans.append((end, index, writes))
    return followers
