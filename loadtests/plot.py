"""Plot the last recorded runs: how many times as fast as each peer, beside the target."""

import argparse
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from loadtests.report import Rounds


@dataclass(frozen=True)
class Target:
    label: str
    benchmark: str
    peer: str
    figure: str
    times: float

    def leads(self) -> list[float]:
        """Round by round. None if the benchmark has not run."""
        rounds = Rounds.load(self.benchmark)
        ratios = (
            rounds.ratios(self.peer, self.figure) if rounds and self.peer in rounds.peers else []
        )
        return [1 / ratio if self.figure.endswith("ms") else ratio for ratio in ratios]


CT2, LLAMA, PYG = "CTranslate2", "llama.cpp", "PyTorch Geometric"
TARGETS = (
    Target("t5-small, 32 clients, greedy", "translation-greedy", CT2, "requests/s", 2),
    Target("t5-small, 32 clients, beam 4", "translation-beam", CT2, "requests/s", 1.9),
    Target("t5-small, one client", "translation-single", CT2, "requests/s", 2.2),
    Target("SmolLM2, one client, sampled", "generation-single-sampled", LLAMA, "tokens/s", 1.6),
    Target("SmolLM2, 16 clients", "generation-many", LLAMA, "tokens/s", 2.3),
    Target("SmolLM2, 16 clients", "generation-many", CT2, "tokens/s", 2.3),
    Target("SmolLM2, prefill", "generation-prefill", LLAMA, "tokens/s", 2),
    *(
        Target("MiniLM", "embeddings", peer, "requests/s", 1.3)
        for peer in (CT2, "ONNX Runtime", "OpenVINO")
    ),
    Target("whisper-base, 8 clients", "speech-clips", "faster-whisper", "audio s/s", 1.3),
    Target("whisper-base, ten minutes", "speech-long", "faster-whisper", "audio s/s", 1),
    Target("GCN", "graphs", f"{PYG}, sparse CSR", "ms", 2.5),
)


def plot(measured: dict[Target, list[float]]) -> Figure:
    figure = Figure((8.5, 1.2 + 0.3 * len(measured)), dpi=110, layout="constrained")
    axes, rows = figure.subplots(), range(len(measured))
    for row, leads in enumerate(measured.values()):
        axes.plot([min(leads), max(leads)], [row, row], color="C0", linewidth=4, alpha=0.35)
    medians = [statistics.median(leads) for leads in measured.values()]
    axes.plot(medians, rows, "o", color="C0", label="Median and range")
    axes.plot([each.times for each in measured], rows, "k|", markersize=12, label="Target")
    axes.axvline(1, color="lightgrey", zorder=0)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 1.5, 2, 3, 5, 10], list(map(str, ticks)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(rows, [f"{each.label}, beside {each.peer}" for each in measured])
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the peer")
    axes.legend(loc="upper right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="an image file, such as speed.png")
    out = parser.parse_args().out
    if not (measured := {target: leads for target in TARGETS if (leads := target.leads())}):
        sys.exit("no benchmark has run yet; try `make bench`")
    plot(measured).savefig(out)


if __name__ == "__main__":
    main()
