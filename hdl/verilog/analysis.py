"""What depends on what: the bits that matter, and loops."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from blockspike.hdl.verilog.bits import ones
from blockspike.hdl.verilog.graph import Instance, Net, Node, Sources, Unprintable


def cone(wanted: Iterable[tuple[Node, int]], clocked: bool) -> dict[Node, int]:
    """The bits that are wanted, and all on which they depend."""
    masks: dict[Node, int] = {}
    queue: list[tuple[bool, int, Node]] = []
    queued: set[Node] = set()
    while True:
        for node, mask in wanted:
            if mask & ~masks.get(node, 0):
                masks[node] = masks.get(node, 0) | mask
                if node not in queued:
                    queued.add(node)
                    # Readers first and instances last, so that few nodes are visited twice.
                    heappush(queue, (isinstance(node, Instance), -node.serial, node))
        if not queue:
            return masks
        node = heappop(queue)[2]
        queued.remove(node)
        wanted = node.sources(masks[node], clocked)


def refuse_loops(nets: Iterable[Net]) -> None:
    """Raise Unprintable if a bit depends on itself within a cycle."""
    inputs: dict[Node, set[Node]] = {}
    pending: list[Node] = list(nets)
    while pending:
        if (node := pending.pop()) not in inputs:
            inputs[node] = {source for source, _ in _within_cycle(node, ones(0, node.width))}
            pending += inputs[node]
    # A vector may feed its own other bits, so the few on loops are then taken bit by bit.
    suspects = _reversed_without_leaves(_reversed_without_leaves(inputs))
    by_bit = {
        (node, bit): [
            (source, k)
            for source, mask in _within_cycle(node, 1 << bit)
            if source in suspects
            for k in _places(mask)
        ]
        for node in suspects
        for bit in range(node.width)
    }
    try:
        TopologicalSorter(by_bit).prepare()
    except CycleError as error:
        names = sorted({n.name + n.suffix for n, _ in error.args[1] if isinstance(n, Net)})
        raise Unprintable(f"a combinational loop runs through {', '.join(names)}") from None


def _within_cycle(node: Node, mask: int) -> Sources:
    """Looks through an instance, whose outputs each depend on only some of its inputs."""
    for source, part in node.sources(mask, clocked=False):
        if isinstance(source, Instance):
            yield from source.sources(part, clocked=False)
        else:
            yield source, part


def _reversed_without_leaves(edges: dict[Node, set[Node]]) -> dict[Node, set[Node]]:
    """The graph with its edges turned round, less every node from which no loop is reached."""
    reverse: dict[Node, set[Node]] = {node: set() for node in edges}
    for node, targets in edges.items():
        for target in targets:
            reverse[target].add(node)
    remaining = {node: len(targets) for node, targets in edges.items()}
    leaves = [node for node, count in remaining.items() if not count]
    for leaf in leaves:
        for node in reverse.pop(leaf):
            remaining[node] -= 1
            if not remaining[node]:
                leaves.append(node)
    return reverse


def _places(mask: int) -> Iterator[int]:
    return (place for place in range(mask.bit_length()) if mask >> place & 1)
