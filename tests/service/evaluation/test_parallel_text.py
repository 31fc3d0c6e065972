import gzip

import pytest

from attendant.core.errors import InvalidRequestError
from attendant.service.evaluation.parallel_text import read_parallel_text

TEXT = "Grüße.\nZwei\u2028Teile.\n"


@pytest.fixture
def read(tmp_path):
    def read(first, second):
        (tmp_path / "a").write_bytes(first)
        (tmp_path / "b").write_bytes(second)
        return read_parallel_text(tmp_path / "a", tmp_path / "b")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.rstrip().encode(),
        (TEXT + "\n \n").encode(),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, saved):
    assert read(b"Hi.\nTwo.\n", saved) == (["Hi.", "Two."], ["Grüße.", "Zwei\u2028Teile."])


def test_lines_stay_aligned_around_empty_ones(read):
    assert read(b"a\n\n\nd", b"1\n\n3\n4") == (["a", "", "d"], ["1", "3", "4"])
    assert read(b"a\nb\n", b"1\n\n") == (["a", "b"], ["1", ""])


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (b"one", "has 2 lines and .* has 1"),
        ("Hi.\nGrüß".encode()[:-1], "line 2: it is not utf-8"),
        (b"\n", "is empty"),
        (gzip.compress(b"a\nb", mtime=0)[:-4], "cannot read"),
    ],
)
def test_a_fault_is_named(read, saved, said):
    with pytest.raises(InvalidRequestError, match=said):
        read(b"a\nb\n", saved)
