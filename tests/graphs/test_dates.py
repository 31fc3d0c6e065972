from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.graphs.columns import describe_column
from attendant.graphs.dates import day_order, parse_dates

SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y年%m月%d日", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y"),
    *("%m/%d/%Y", "%m/%d/%y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y"),
    *(
        "%Y-%m",
        "%b %Y",
        "%b-%y",
        "%Y-%m-%dT%H:%M:%S%z",
        "%Y-%m-%d %H:%M:%S.000Z",
        "%m/%d/%Y %I:%M %p",
    ),
    *("%d.%m.%Y, %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %z %Y"),
    "%d/%b/%Y:%H:%M:%S %z",
]
MOMENTS = st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1))


def cells_of(*texts):
    return pa.array(texts, pa.large_string())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_column_of_dates_is_read_as_strptime_reads_it(spelling):
    rng, zone = np.random.default_rng(0), timezone(-timedelta(hours=3, minutes=30))
    texts = [datetime.fromtimestamp(s, zone).strftime(spelling) for s in rng.uniform(0, 2e9, 200)]
    moments = (datetime.strptime(text, spelling) for text in texts)
    cells = cells_of(*texts, None, "N/A")
    assert describe_column("joined", cells, False).type == "date"
    seconds, wrong = parse_dates(cells, day_order(cells)[0])
    assert seconds[:-2].tolist() == [m.replace(tzinfo=m.tzinfo or UTC).timestamp() for m in moments]
    assert np.isnan(seconds[-2:]).all()
    assert not wrong.any()


@pytest.mark.parametrize(
    "text", ["3. März 2021", "3 de marzo de 2021", "mercredi 3 mars 2021", "March 3rd, 2021"]
)
def test_months_have_names_in_other_languages(text):
    assert parse_dates(cells_of(text), None)[0] == datetime(2021, 3, 3, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("texts", "order"),
    [
        (["03/04/2021", "13/04/2021"], (True, None)),
        (["03/04/2021", "04/13/2021"], (False, None)),
        (["04/04/2021", "03/04/2021"], (None, 1)),
        (["13/04/2021", "04/13/2021", "03/04/2021"], (None, 2)),
        ([f"01/{month}/{year}" for year in (2020, 2021) for month in range(1, 13)], (True, None)),
    ],
)
def test_the_order_of_day_and_month_is_taken_from_the_cells_or_left_open(texts, order):
    assert day_order(cells_of(*texts)) == order


@pytest.mark.parametrize(
    "pattern", ["1.{}.10", "555-01{:02}", "Room {} May", "10.0.0.{}", "{}-3", "312450{:02}", "{}%"]
)
def test_what_only_looks_like_a_date_is_none(pattern):
    cells = cells_of(*map(pattern.format, range(1, 13)))
    assert describe_column("code", cells, False).type != "date"


@given(st.lists(st.text("0123456789-/.: +TZampMar٣", max_size=24), min_size=1), MOMENTS)
def test_no_cell_disturbs_another(texts, moment):
    seconds, _ = parse_dates(cells_of(*texts, moment.isoformat()), None)
    assert seconds[-1] == moment.replace(microsecond=0, tzinfo=UTC).timestamp()
