import pytest

from attendant.core.errors import CheckpointError
from attendant.core.text import NotTextError, decode, legacy_of
from attendant.core.validation import read_yaml

USUAL = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
WORDS = "é café Zoë Müller Straße señor São Åse Ærø naïve “hi” it’s 5€ £5 20° José Ångström œuf É ½"


@pytest.mark.parametrize("encoding", USUAL)
@pytest.mark.parametrize("frame", ["{}", "{}\n", "a,{}\n", "source,target\nann,{}\n"])
def test_a_very_short_file_with_one_accent(frame, encoding):
    texts = [frame.format(word) for word in WORDS.split()]
    assert [decode(text.encode(encoding)).text for text in texts] == texts


@pytest.mark.parametrize("encoding", USUAL)
@pytest.mark.parametrize("end", ["Müller\n", "café"])
def test_a_large_file_whose_first_accent_comes_late(end, encoding):
    assert decode(("n1,n2\n" * 400_000 + end).encode(encoding)).text[-12:].endswith(f"\n{end}")


@pytest.mark.parametrize("text", ["", "\x1b[31mred\x1b[0m", "a\fb", "a+AOk-b", "MZ,ZA", "~{<:~}"])
def test_ascii_that_looks_like_something_else(text):
    assert decode(text.encode()).text == text


def test_a_given_encoding_overrides_what_the_bytes_suggest():
    assert decode("é".encode(), "cp1252").text == "Ã©"
    assert decode("é".encode("utf-8-sig"), "utf-8").text == "é"
    with pytest.raises(NotTextError, match="line 2: it is not utf-8"):
        decode("a\né\n".encode("cp1252"), "utf-8")


@pytest.mark.parametrize(
    ("text", "language", "encoding"),
    [
        ("Zażółć gęślą jaźń.", "pl", "cp1250"),
        ("Привет!", "ru", "cp1251"),
        ("今日はいい天気ですね。", "ja", "cp932"),
        ("今天天气很好。", "zh", "gbk"),
        ("今天天氣很好。", "zh-Hant", "big5"),
        ("Sîn café", "xx", "cp1252"),
    ],
)
def test_a_language_has_its_own_older_encodings(text, language, encoding):
    assert decode(text.encode(encoding), legacy=legacy_of(language)).text == text


@pytest.mark.parametrize("encoding", USUAL)
def test_a_config_in_each_encoding(tmp_path, caplog, encoding):
    (tmp_path / "a.yaml").write_text("name: Zoë\n", encoding)
    assert read_yaml(tmp_path / "a.yaml", CheckpointError) == {"name": "Zoë"}
    assert ("cp1252, as in 'Zoë'" in caplog.text) == (encoding == "cp1252")
