import pytest

from loadtests import plot, roofline
from loadtests.report import Rounds


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTENDANT_HOME", str(tmp_path))
    peers = {
        f"{plot.PYG}, {form}": [{"ms": 900}, {"ms": 400}] for form in ("edge_index", "sparse CSR")
    }
    Rounds([{"ms": 300}, {"ms": 200}], peers).report("graphs")


def test_a_shorter_time_is_plotted_as_a_lead():
    measured = {target: leads for target in plot.TARGETS if (leads := target.leads())}
    assert list(measured.values()) == [pytest.approx([3, 2])]
    *_, medians, targets, _ = plot.plot(measured).axes[0].lines
    assert (list(medians.get_xdata()), list(targets.get_xdata())) == ([2.5], [2.5])


def test_the_roofline_counts_the_recorded_runs_alone():
    (gcn,) = roofline.demands()
    assert gcn.multiplications == 4 * 170_000 * (128 * 128 + 128 * 40)
