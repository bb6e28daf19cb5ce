"""A StructRef whose name doubles with each level, and cached functions over it."""

from numba import njit, types
from numba.experimental import structref


@structref.register
class NodeType(types.StructRef):
    pass


class Node(structref.StructRefProxy):
    pass


structref.define_proxy(Node, NodeType, ["left", "right"])


def node_type(depth, leaf=types.float64):
    for _ in range(depth):
        leaf = NodeType([("left", leaf), ("right", leaf)])
    return leaf


@njit(cache=True)
def pair(child):
    return Node(child, child)


@njit(cache=True)
def tree(x):
    """Four levels: enough for a long name, and quick to compile."""
    a = Node(x, x / 3)
    b = Node(a, a)
    c = Node(b, b)
    return Node(c, c)


@njit(cache=True)
def leaf(node):
    return node.left.right.left.right
