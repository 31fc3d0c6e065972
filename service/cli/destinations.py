"""Find the source files in a folder, and where each one's translation belongs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from attendant.core.errors import InvalidRequestError
from attendant.core.languages import are_written_alike, is_known, subtags
from attendant.service.tasks.documents.formats import SUFFIXES, format_of, translated_name

_CODE = r"(?P<language>[a-z]{2}|fil|yue|ckb)(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2}|\d{3})){0,2}"
_IN_NAME = re.compile(rf"(?:\A|[._-])(?P<code>{_CODE})\Z")
_FOLDER = re.compile(rf"(?P<code>{_CODE})(?:\.lproj)?|Base\.lproj")
_ANDROID = re.compile(r"values(?:-(?:b\+)?(?P<code>[a-z]{2}|fil)(?:-r[A-Z]{2}|(?:\+\w+)*))?")


def source_files(folder: Path, source: str, target: str, skipped: Path | None) -> list[Path]:
    """The files in a known format, without those that are translations of another one."""
    groups: dict[Path, list[tuple[Path, str | None]]] = {}
    for file in _walk(folder, skipped):
        neutral, language = _without_language(file.relative_to(folder))
        groups.setdefault(neutral, []).append((file, language))
    files = []
    for group in groups.values():
        own = [file for file, code in group if code and are_written_alike(code, source)]
        plain = [file for file, code in group if code is None]
        others = [
            file
            for file, code in group
            if not are_written_alike(code or "", target) and file.suffix != ".po"
        ]
        files += plain or own[:1] or others  # A po file with a language has a template elsewhere.
    if not files:
        raise InvalidRequestError(f"{folder} has no file to translate: {' '.join(SUFFIXES)}")
    return sorted(files)


def destination(file: Path, source: str, target: str, kind: str | None, depth: int) -> Path:
    """Where a file's translation belongs. Any of its `depth` nearest folders may name its language.

    A folder of Android's or Apple's always does.
    """
    for index, folder in enumerate(file.parents):
        if name := _translated_folder(folder.name, source, target, is_free=index < depth):
            return folder.with_name(name) / file.relative_to(folder)
        if index + 1 >= depth:
            break
    return file.with_name(translated_name(file.name, format_of(file.name, kind), source, target))


def _translated_folder(name: str, source: str, target: str, *, is_free: bool) -> str | None:
    found = _ANDROID.fullmatch(name) or _FOLDER.fullmatch(name)
    if not found or not are_written_alike(found["code"] or source, source):
        return None
    language, script, region = subtags(target)
    if name.startswith("values"):
        if script or region.isdigit():
            return "values-b+" + "+".join(filter(None, (language, script, region)))
        return f"values-{language}" + f"-r{region}" * bool(region)
    if name.endswith(".lproj"):
        return f"{'zh-Hans' if target == 'zh' else target}.lproj"
    return target if is_free else None


def _walk(folder: Path, skipped: Path | None) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or name == "node_modules" or Path(parent, name) == skipped)
        ]
        for file in (Path(parent, name) for name in sorted(names, key=len)):
            suffix = file.suffix.lower()
            is_resource = suffix != ".xml" or _ANDROID.fullmatch(file.parent.name)
            if suffix in SUFFIXES and is_resource and not file.name.startswith((".", "~$")):
                yield file


def _without_language(file: Path) -> tuple[Path, str | None]:
    """The path that a file shares with its translations, and the language that its own names."""
    suffix = ".po" if file.suffix == ".pot" else file.suffix
    for folder in file.parents:
        found = _ANDROID.fullmatch(folder.name) or _FOLDER.fullmatch(folder.name)
        if found and (not found["code"] or is_known(found["code"])):
            return (folder.parent / file.relative_to(folder)).with_suffix(suffix), found["code"]
    if (found := _IN_NAME.search(file.stem)) and is_known(found["code"]):
        return file.with_name(file.stem[: found.start()] + suffix), found["code"]
    return file.with_suffix(suffix), None
