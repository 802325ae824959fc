"""A YAML loader that refuses what would take long or much memory, before it has cost either."""

from typing import Any

import yaml

MOST_BYTES, DEEPEST, MOST_EXPANDED = 2 * 2**20, 50, 8 * 2**20


def refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark, note="complete")


class BoundedLoader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._expanded: dict[int, tuple[int, int]] = {}
        """For each finished node, its characters and levels with all aliases spelt out."""

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        """The scanner reads ahead of the nodes, in time that grows with the square of the depth."""
        if self.flow_level >= DEEPEST:
            raise refusal(f"it is nested over {DEEPEST} levels deep. Flatten it", self.get_mark())
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self._depth += 1
        node: Any = super().compose_node(parent, index) if self._depth <= DEEPEST else None
        self._depth -= 1
        if node and id(node) not in self._expanded:
            if isinstance(event, yaml.AliasEvent):
                raise refusal(
                    f"the alias *{event.anchor} is inside what it names. Spell it out", event.start_mark
                )
            self._expanded[id(node)] = self._measure(node)
        characters, levels = self._expanded[id(node)] if node else (0, DEEPEST)
        if self._depth + levels > DEEPEST:
            raise refusal(f"it is nested over {DEEPEST} levels deep. Flatten it", event.start_mark)
        if characters > MOST_EXPANDED:
            raise refusal(
                f"its aliases expand to over {MOST_EXPANDED // 2**20} MB. Use fewer", event.start_mark
            )
        return node

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 8, 1
        parts = (
            [part for pair in node.value for part in pair]
            if isinstance(node, yaml.MappingNode)
            else node.value
        )
        sizes = [self._expanded[id(part)] for part in parts]
        return 8 + sum(size for size, _ in sizes), 1 + max((levels for _, levels in sizes), default=0)
