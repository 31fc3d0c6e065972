import pytest

from attendant.core.errors import InvalidRequestError
from attendant.service.cli.glossary import read_glossary


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        '{"size": "Größe", "yes, sir": "jawohl"}',
        'size,Größe\n"yes, sir",jawohl',
        "size\tGröße\r\n\r\nyes, sir\tjawohl\r\n",
        'Made,today\nnote,Translation,Term\n,Größe,size\nrare,jawohl,"yes, sir"',
        "Our terms;;\nSOURCE;TARGET;\n size ; Größe;\n;;\nyes, sir;jawohl;\n",
    ],
)
def test_a_glossary_reads_alike_however_it_was_saved(tmp_path, text, encoding):
    (path := tmp_path / "terms").write_bytes(text.encode(encoding))
    assert read_glossary(path) == {"size": "Größe", "yes, sir": "jawohl"}


@pytest.mark.parametrize("text", ["a,b\nc", "a,b\na,c", "a,b\nc,d,e", '{"a":\n}'])
def test_a_faulty_row_is_named(tmp_path, text):
    (path := tmp_path / "terms").write_text(text)
    with pytest.raises(InvalidRequestError, match="line 2"):
        read_glossary(path)
