"""Storing a module without the resources that other modules of its context already have.

A context never frees a resource, and parsing a module gives it a new one for each that is named.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from .binding import Handle, ir_of
from .scratch import private_edits
from .serialize import private_copy
from .uses import items, nested_ops

# It has the position of an operation in a walk and an attribute's name, and then the number of
# another module, and the same two for the resource that the attribute stands for.
Link: TypeAlias = tuple[int, str, int, int, str]


def unlink_resources(module: Handle, sources: Sequence[Handle]) -> tuple[Handle, list[Link]]:
    """A copy of `module` without the data of the `sources`' resources, and where those are."""
    known = {
        attribute: (number, index, name)
        for number, source in enumerate(sources)
        if source.context is module.context
        for index, _, name, attribute in _resources_in(source)
    }
    bare, links = private_copy(module) if known else module, []
    with private_edits():
        for index, op, name, attribute in _resources_in(bare) if known else ():
            if attribute in known:
                op.attributes[name] = _empty_resource(attribute.type)
                links.append((index, name, *known[attribute]))
    return bare, links


def link_resources(module: Handle, sources: Sequence[Handle], links: Iterable[Link]) -> None:
    """Undo `unlink_resources`, with sources that are equal to those that it was given."""
    ir = ir_of(module)
    ops, *sources_ops = (nested_ops(ir, each.operation) for each in (module, *sources))
    with private_edits():
        for index, name, number, source_index, source_name in links:
            if sources[number].context is not module.context:
                raise ValueError("a module that it takes a resource from is of another context")
            ops[index].attributes[name] = sources_ops[number][source_index].attributes[source_name]


def _empty_resource(type_: Handle) -> Handle:
    return ir_of(type_).Attribute.parse(f"dense_resource<ircache> : {type_}", type_.context)


def _resources_in(module: Handle) -> Iterator[tuple[int, Handle, str, Handle]]:
    ir = ir_of(module)
    kind = _empty_resource(ir.Type.parse("tensor<1xi8>", module.context)).typeid
    for index, op in enumerate(nested_ops(ir, module.operation)):
        for named in items(op.attributes):
            if named.attr.typeid == kind:
                yield index, op, named.name, named.attr
