"""The parse tree that every model's `parse` gives."""

from partwhole.parsing.tree import Level, Node, ParseTree, Region

__all__ = ["Level", "Node", "ParseTree", "Region"]
