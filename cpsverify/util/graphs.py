"""Strongly connected components, without recursion (Tarjan, 1972)."""

from collections.abc import Callable, Hashable, Iterable, Iterator


def find_sccs[Node: Hashable](
    roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> Iterator[list[Node]]:
    """Yield the strongly connected components reachable from `roots`, in reverse topological order."""
    finished: set[Node] = set()
    lowlink: dict[Node, int] = {}
    stack: list[Node] = []
    for root in roots:
        if root in finished:
            continue
        lowlink[root] = 0
        stack.append(root)
        path = [(root, 0, iter(successors(root)))]
        while path:
            node, stack_index, remaining_successors = path[-1]
            for successor in remaining_successors:
                if successor in finished:
                    continue
                if successor not in lowlink:
                    lowlink[successor] = len(stack)
                    stack.append(successor)
                    path.append((successor, lowlink[successor], iter(successors(successor))))
                    break
                lowlink[node] = min(lowlink[node], lowlink[successor])
            else:
                path.pop()
                if lowlink[node] < stack_index:
                    lowlink[path[-1][0]] = min(lowlink[path[-1][0]], lowlink[node])
                else:
                    component = stack[stack_index:]
                    del stack[stack_index:]
                    finished.update(component)
                    yield component
