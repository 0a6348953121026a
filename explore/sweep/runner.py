"""Runs points in parallel, here or on a Dask cluster. A failed point loses no other."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any

from blockspike.explore.sweep.cache import generator_digest
from blockspike.explore.sweep.jobs import Flow, measure
from blockspike.explore.sweep.points import Point
from blockspike.support.cache import Record, store_record, stored_record
from blockspike.support.errors import BlockspikeError, ToolError
from blockspike.support.processes import end_with_parent
from blockspike.support.progress import progress_bars

_CONNECT_SECONDS = 10

#: A point's costs, or under `error` why it has none, in the order in which points finish.
Finished = Generator[tuple[Point, Record], None, None]


def run_points(
    points: Sequence[Point], flow: Flow, *, jobs: int | None = None, scheduler: str | None = None
) -> list[Record]:
    """Each point's record. Good ones are cached as they finish, so a stopped run resumes."""
    keys = {point: flow.key(point) for point in points}
    designs = {key: point for point, key in keys.items()}  # several points may share a design
    records = {key: stored_record("points", key) or {} for key in designs}
    todo = [point for key, point in designs.items() if not records[key]]

    def keep(point: Point, record: Record) -> None:
        records[keys[point]] = record
        if "error" not in record:
            store_record("points", keys[point], record)

    if todo and len(designs) == 1 and not scheduler:
        keep(todo[0], _attempt(todo[0], flow))
    elif todo:
        finished = _on_cluster(todo, flow, scheduler) if scheduler else _here(todo, flow, jobs)
        with closing(finished), progress_bars() as report:
            report("designs", len(designs) - len(todo), len(designs))
            for done, (point, record) in enumerate(finished, len(designs) - len(todo) + 1):
                keep(point, record)
                report("designs", done, len(designs))
    return [point.labels() | records[keys[point]] for point in points]


def _attempt(point: Point, flow: Flow) -> Record:
    try:
        return measure(point, flow)
    except BlockspikeError as error:
        return {"error": str(error)}
    except Exception as error:  # even a bug must not cost the other points
        return {"error": f"{type(error).__name__}: {error}"}


def _attempt_remotely(point: Point, flow: Flow, generator: str) -> Record:
    if generator != generator_digest():
        return {"error": "the worker runs another version of blockspike; install the same one"}
    return _attempt(point, flow)


def _child(parent: Connection) -> None:
    # The parent decides when to stop. Leaving by an exception ends this child's tools too.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    end_with_parent()
    parent.send(_attempt(*parent.recv()))


def _here(points: Sequence[Point], flow: Flow, jobs: int | None) -> Finished:
    """A process for each point: a shared pool would fail whole if one were killed."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    waiting = list(points)
    running: dict[Any, tuple[Point, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < (jobs or cores):
                point = waiting.pop(0)
                ours, theirs = context.Pipe()
                child = context.Process(target=_child, args=(theirs,))
                _start(child)
                running[ours] = point, child
                theirs.close()
                with suppress(ConnectionError):  # `_collect` reports an early death
                    ours.send((point, flow))
            for ready in wait(list(running)):
                yield _collect(ready, *running.pop(ready))
    finally:
        for _, child in running.values():
            child.terminate()
        for _, child in running.values():
            child.join()


def _start(child: Any) -> None:
    """A child runs the main script again if it sees one, and a user's may well start a sweep."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        child.start()
    finally:
        sys.modules["__main__"] = main


def _collect(answer: Any, point: Point, child: Any) -> tuple[Point, Record]:
    try:
        with answer:
            return point, answer.recv()
    except (EOFError, ConnectionError):
        return point, {"error": "its process was killed, perhaps out of memory; try fewer --jobs"}
    finally:
        child.join()


def _on_cluster(points: Sequence[Point], flow: Flow, scheduler: str) -> Finished:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise ToolError("--scheduler needs Dask: pip install 'blockspike[cluster]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ToolError(
            f"cannot reach a Dask scheduler at {scheduler}: {error}. Give tcp://HOST:PORT"
        ) from None
    with client:
        # Each job carries its own copy of the flow, so it can be rerun if a worker is lost.
        futures = {
            client.submit(_attempt_remotely, point, flow, generator_digest(), pure=False): point
            for point in points
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                record = future.result()
            except Exception as error:
                record = {"error": f"the cluster lost the job: {type(error).__name__}: {error}"}
            yield futures[future], record
