"""The results of a side-by-side benchmark: as a table, and kept for the plot and the roofline."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from attendant.core.system import attendant_home

Figures = dict[str, float]


@dataclass(frozen=True)
class Rounds:
    ours: Sequence[Figures]
    peers: Mapping[str, Sequence[Figures]]
    settings: str = ""

    def median(self, figure: str) -> float:
        return statistics.median(run[figure] for run in self.ours)

    def ratios(self, peer: str, figure: str) -> list[float]:
        """Ours over the peer's. A ratio is taken within each round, where the noise is shared."""
        rounds = zip(self.ours, self.peers[peer], strict=True)
        return [our[figure] / their[figure] for our, their in rounds]

    def report(self, name: str) -> None:
        print(f"{name}. {self.settings}\n\n{table(self.ours, self.peers)}\n", flush=True)
        _file(name).parent.mkdir(parents=True, exist_ok=True)
        _file(name).write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, name: str) -> Self | None:
        return cls(**json.loads(_file(name).read_text())) if _file(name).exists() else None


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range in parentheses."""
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low}-{high})"


def _file(name: str) -> Path:
    return attendant_home() / "benchmarks" / f"{name}.json"


def table(ours: Sequence[Figures], peers: Mapping[str, Sequence[Figures]]) -> str:
    """Medians over the rounds, of the figures that all servers have."""
    names = [name for name in ours[0] if all(name in theirs[0] for theirs in peers.values())]
    rows = [["", *names], ["---"] * (len(names) + 1), ["Attendant", *_medians(ours, names)]]
    for peer, theirs in peers.items():
        ratios = [Rounds(ours, peers).ratios(peer, name) for name in names]
        rows.append([peer, *_medians(theirs, names)])
        rows.append(["Ratio", *(f"{statistics.median(each):.2f}" for each in ratios)])
        rows.append(["Its range", *(f"{min(each):.2f}-{max(each):.2f}" for each in ratios)])
    return "\n".join(f"| {' | '.join(f'{cell:11}' for cell in row)} |" for row in rows)


def _medians(runs: Sequence[Figures], names: Sequence[str]) -> list[str]:
    medians = (statistics.median(run[name] for run in runs) for name in names)
    return [f"{value:.{2 if value < 100 else 0}f}" for value in medians]
