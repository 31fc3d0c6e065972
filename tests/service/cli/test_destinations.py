from pathlib import Path

import pytest

from attendant.service.cli.destinations import destination, source_files


@pytest.mark.parametrize(
    ("file", "target", "depth", "expected"),
    [
        ("res/values/strings.xml", "pt-BR", 0, "res/values-pt-rBR/strings.xml"),
        ("res/values/strings.xml", "zh-Hant", 0, "res/values-b+zh+Hant/strings.xml"),
        ("App/en.lproj/Localizable.strings", "de", 0, "App/de.lproj/Localizable.strings"),
        ("locales/en/app/common.json", "de", 3, "locales/de/app/common.json"),
        ("locales/en/common.json", "de", 0, "locales/en/common.de.json"),
        ("en/docs/guide.md", "de", 1, "en/docs/guide.de.md"),
        ("it/how-to.md", "de", 2, "it/how-to.de.md"),
        ("messages.properties", "pt-BR", 1, "messages_pt_BR.properties"),
        ("res/values-night/s.xml", "de", 0, "res/values-de-night/s.xml"),
        ("_locales/en/messages.json", "pt-BR", 2, "_locales/pt_BR/messages.json"),
        ("devise.en.yml", "de", 1, "devise.de.yml"),
    ],
)
def test_a_translation_goes_where_its_framework_looks(file, target, depth, expected):
    assert destination(Path(file), "en", target, None, depth) == Path(expected)


def test_of_a_folder_only_the_sources_are_taken(tmp_path):
    sources = "how.md res/values-v21/s.xml "
    sources += (
        "guide.md how-to.md l/en.json m/en/a.json res/values/s.xml hr/a.md it/a.md po/app.pot"
    )
    others = (
        "guide.zh-tw.md guide.fr.md l/de.json l/pt-BR.json m/fr/a.json res/values-fr/s.xml "
        "res/layout/s.xml .git/a.md node_modules/a.md logo.png po/de.po po/fr.po"
    )
    for name in f"{sources} {others}".split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found, _ = source_files(tmp_path, None, "de", None)
    assert {file.relative_to(tmp_path).as_posix() for file in found} == set(sources.split())
