"""Lists of loaders, studies and report chapters that other packages can add to."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import entry_points

from rlshap.errors import RlshapError


class Registry[Item]:
    """rlshap's own items, those of installed packages in an entry point group, and those that a program adds."""

    def __init__(self, group: str, built_in: Iterable[Item]) -> None:
        self.group = group
        self.built_in = tuple(built_in)
        self._added: list[Item] = []

    def add(self, item: Item) -> None:
        self._added.append(item)

    def remove(self, item: Item) -> None:
        self._added.remove(item)

    @property
    def extensions(self) -> list[Item]:
        """The items that are not rlshap's own."""
        return [*self._added, *self._installed]

    def __iter__(self) -> Iterator[Item]:
        return iter([*self.built_in, *self.extensions])

    @cached_property
    def _installed(self) -> list[Item]:
        items = []
        for entry in entry_points(group=self.group):
            try:
                items.append(entry.load())
            except Exception as error:
                raise RlshapError(
                    f"The extension {entry.value} could not be imported ({type(error).__name__}: {error}). "
                    "Repair or uninstall the package that provides it."
                ) from error
        return items
