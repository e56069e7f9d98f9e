"""Which columns of a table are features, actions and episode labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rlshap.agent import Agent
from rlshap.errors import RlshapError
from rlshap.execution.progress import announce
from rlshap.logs.arrays import ENDS, EPISODES, episodes_from_ends
from rlshap.spaces.layout import checked_names

ACTION = re.compile(r"(action|act)s?([_ .\[]+\w+\]?|\d+)?|a_?\d+")
BOOKKEEPING = re.compile(rf"|unnamed: ?\d+|index|#|steps?|time_?step|timestamp|date(time)?|rewards?|{'|'.join(ENDS)}")
CLOCKS = ("t", "time")  # left out only if the agent has no room for them

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Wanted:
    """The columns that the user has named."""

    features: Names
    episode: str | None
    actions: Names


class Table:
    """The places of the `features`, `actions`, `episodes` (at most one) and episode `ends` among the columns."""

    def __init__(self, table: pd.DataFrame, file: Path, agent: Agent | None, wanted: Wanted) -> None:
        self.table, self.file = table, file
        self.header = [str(name) for name in table.columns]
        self.plain = [" ".join(name.lower().split()) for name in self.header]
        self.width = agent.layout.width if agent and not agent.bind else None
        labels = [i for i, name in enumerate(self.plain) if name.replace(" ", "_") in (*EPISODES, "ep")]
        self.episodes = self._find([wanted.episode]) if wanted.episode else labels[:1]
        named = wanted.features
        if named is None and agent and self.width and all(name.lower() in self.plain for name in agent.feature_names):
            named = agent.feature_names
        self.features = [] if named is None else self._find(named)
        taken = [*self.episodes, *self.features]
        spare = [i for i in range(len(self.header)) if i not in taken and not _is_text(table.iloc[:, i])]
        self.ends = [i for i in spare if self.plain[i] in ENDS]
        self.actions = [i for i in spare if ACTION.fullmatch(self.plain[i])]
        if wanted.actions is not None:
            self.actions = self._find(wanted.actions)
        if named is None:
            self._guess_features(spare, actions_known=wanted.actions is not None)
            if agent and not self.width:
                self._refuse_clocks()
        self._tell()

    def _find(self, names: str | Sequence[str]) -> list[int]:
        places = []
        for name in names.split(",") if isinstance(names, str) else names:
            matches = [i for i, found in enumerate(self.header) if found == name.strip()]
            matches = matches or [i for i, found in enumerate(self.plain) if found == name.strip().lower()]
            if len(matches) != 1:
                raise RlshapError(
                    f"{self.file} has {len(matches)} columns called {name!r}. Its columns are: "
                    f"{', '.join(self.header)}."
                )
            places += matches
        return places

    def _guess_features(self, spare: list[int], *, actions_known: bool) -> None:
        features = [i for i in spare if not _is_bookkeeping(self.plain[i], self.plain)]
        if len(features) == self.width and not actions_known:
            self.actions = [i for i in self.actions if self.plain[i].startswith("act")]  # a1 is a feature after all
        features = [i for i in features if i not in self.actions]
        if self.width and len(features) > self.width:
            features = [i for i in features if self.plain[i] not in CLOCKS]
        counter = features[:1] == [0] and _counts(self.table.iloc[:, 0]) and len(features) != self.width
        self.features = features[counter:]

    def _refuse_clocks(self) -> None:
        """A function takes any number of columns, so one too many would shift all that it reads."""
        for place in self.features:
            steps = np.diff(pd.to_numeric(self.table.iloc[:10_000, place], errors="coerce").to_numpy(float))
            tick = np.median(steps) if len(steps) >= 10 else 0
            if tick > 0 and (np.abs(steps - tick) <= 0.3 * tick).mean() >= 0.9:
                raise RlshapError(
                    f"In {self.file}, {self.header[place]} counts up like a clock, "
                    "and this policy does not say how many "
                    "inputs it takes. Name its inputs in order with --columns (columns=)."
                )

    def _names(self, places: Sequence[int]) -> str:
        return ", ".join(self.header[i] or "the index" for i in places[:40]) + ", ..." * (len(places) > 40)

    def _tell(self) -> None:
        left = sorted({*range(len(self.header))} - {*self.features, *self.actions, *self.episodes})
        roles = {"actions": self.actions, "episode": self.episodes, "left out": left}
        told = "".join(f"; {role}: {self._names(places)}" for role, places in roles.items() if places)
        count, names = len(self.features), self._names(self.features)
        announce(f"{self.file.name} has {len(self.table):,} steps of {count} features ({names}){told}.")
        if self.width and count != self.width:
            raise RlshapError(
                f"The agent takes {self.width} inputs, but {self.file} has {count} feature columns ({names}). "
                "Name them in the agent's order with --columns (columns=)."
            )

    def read(self) -> tuple[np.ndarray, Sequence[str] | None, np.ndarray | None, np.ndarray | None]:
        """The features' rows and names, the actions, and each step's episode."""
        table, count = self.table, len(self.features)
        numbers = self._numbers([*self.features, *self.actions])
        labels = table.iloc[:, self.episodes]
        missing = np.hstack([~np.isfinite(numbers), labels.replace("", np.nan).isna().to_numpy(bool)])
        if missing.any():
            row, place = np.argwhere(missing)[0]
            where = f"row {row}" if table.index[0] == 0 else f"line {table.index[row]} (data row {row})"
            column = self.header[[*self.features, *self.actions, *self.episodes][place]]
            raise RlshapError(
                f"In {self.file}, {where}, column {column} is missing, infinite or not a number. "
                "Mend or drop that row, or choose the columns with --columns (columns=); nothing is filled in."
            )
        episode = labels.iloc[:, 0].to_numpy() if self.episodes else episodes_from_ends(self._numbers(self.ends).T)
        names = [self.header[place] for place in self.features]
        named = None if all(name.isdigit() for name in names) else checked_names(names, count, "column")
        return numbers[:, :count], named, numbers[:, count:] if self.actions else None, episode

    def _numbers(self, places: list[int]) -> np.ndarray:
        return self.table.iloc[:, places].apply(pd.to_numeric, errors="coerce").to_numpy(float)


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) and bool(
        pd.to_numeric(column[:1000], errors="coerce").isna().all()
    )


def _is_bookkeeping(name: str, header: list[str]) -> bool:
    return bool(BOOKKEEPING.fullmatch(name)) or (name.startswith("next_") and name[5:] in header)


def _counts(column: pd.Series) -> bool:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float)
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
