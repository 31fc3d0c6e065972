import pytest

from attendant.runtime.backends.paged.forward import Forward
from loadtests.gpu import check

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def few_sequences(monkeypatch):
    monkeypatch.setattr(check, "MANY", 4)


def test_the_check_passes_on_the_reference(tmp_path, capsys):
    assert check.check("tiny", tmp_path, "cpu", count=2)
    assert "times transformers" in capsys.readouterr().out


def test_it_fails_where_a_step_reads_the_wrong_tokens(tmp_path, monkeypatch):
    decode = Forward.decode

    def misread(self, parts):
        is_exported = (tmp_path / "bundle").exists()
        decode(self, [part._replace(tokens=(1,)) if is_exported else part for part in parts])

    monkeypatch.setattr(Forward, "decode", misread)
    assert not check.check("tiny", tmp_path, "cpu", count=2)
