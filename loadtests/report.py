"""The table of a side-by-side benchmark."""

import statistics
from collections.abc import Mapping, Sequence

Figures = dict[str, float]


def table(ours: Sequence[Figures], peers: Mapping[str, Sequence[Figures]]) -> str:
    """Medians over the rounds. A ratio is taken within each round, where the noise is shared."""
    names = list(ours[0])
    rows = [["", *names], ["---"] * (len(names) + 1), ["Attendant", *_medians(ours)]]
    for peer, theirs in peers.items():
        rounds = list(zip(ours, theirs, strict=True))
        ratios = [[our[name] / their[name] for our, their in rounds] for name in names]
        rows.append([peer, *_medians(theirs)])
        rows.append(["Ratio", *(f"{statistics.median(each):.2f}" for each in ratios)])
        rows.append(["Its range", *(f"{min(each):.2f}-{max(each):.2f}" for each in ratios)])
    return "\n".join(f"| {' | '.join(f'{cell:11}' for cell in row)} |" for row in rows)


def _medians(runs: Sequence[Figures]) -> list[str]:
    medians = (statistics.median(run[name] for run in runs) for name in runs[0])
    return [f"{value:.{2 if value < 100 else 0}f}" for value in medians]
