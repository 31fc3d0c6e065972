"""Find the source files in a folder, and where each one's translation belongs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from attendant.core.errors import InvalidRequestError
from attendant.core.languages import PIVOT, are_written_alike, is_known, subtags
from attendant.service.tasks.documents.formats import SUFFIXES, format_of, translated_name

_CODE = r"(?:[a-z]{2}|fil|yue|ckb)(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2}|br|pt|cn|tw|\d{3})){0,2}"
_IN_NAME = re.compile(rf"(?:\A|[._-])(?P<code>{_CODE})\Z")
_IN_PROSE_NAME = re.compile(rf"(?:\A|\.)(?P<code>{_CODE})\Z")
"""`how-to.md` is not in Tongan."""
_PROSE = ("text", "markdown", "mdx", "html", "docx")
_FOLDER = re.compile(rf"(?P<code>{_CODE})(?:\.lproj)?|Base\.lproj")
_ANDROID = re.compile(
    r"values(?:-(?:b\+)?(?P<code>[a-z]{2}|fil)(?:-r[A-Z]{2}|(?:\+\w+)*)(?=-|\Z))?(?P<more>-.+)?"
)


def source_files(
    folder: Path, source: str | None, target: str, skipped: Path | None
) -> tuple[list[Path], list[Path]]:
    """The files in a known format: the sources, and those that are translations."""
    groups: dict[Path, list[tuple[Path, str | None]]] = {}
    for file in _walk(folder, skipped):
        neutral, language = _without_language(file.relative_to(folder))
        groups.setdefault(neutral, []).append((file, language))
    files = []
    for group in groups.values():
        own = [file for file, code in group if code and are_written_alike(code, source or PIVOT)]
        plain = [file for file, code in group if code is None]
        others = [  # A po file with a language has a template elsewhere.
            file
            for file, code in group
            if not are_written_alike(code or "", target) and file.suffix != ".po"
        ]
        files += (own[:1] if source else []) or plain or own[:1] or others
    if not files:
        raise InvalidRequestError(f"{folder} has no file to translate: {' '.join(SUFFIXES)}")
    every = {file for group in groups.values() for file, _ in group}
    return sorted(files), sorted(every.difference(files))


def destination(file: Path, source: str, target: str, kind: str | None, depth: int) -> Path:
    """Where a file's translation belongs. Any of its `depth` nearest folders may name its language.

    A folder of Android's or Apple's always does.
    """
    for index, folder in enumerate(file.parents):
        if name := _translated_folder(folder.name, source, target, is_free=index < depth):
            other = name.replace("-", "_")  # gettext and Chrome load no other spelling.
            takes_other = "LC_MESSAGES" in file.parts or folder.parent.name == "_locales"
            if name == target and (takes_other or folder.with_name(other).is_dir()):
                name = other
            return folder.with_name(name) / file.relative_to(folder)
        if index + 1 >= depth:
            break
    if file.suffix == ".pot" and (own := file.with_name(f"{target.replace('-', '_')}.po")).exists():
        return own
    return file.with_name(translated_name(file.name, format_of(file.name, kind), source, target))


def _translated_folder(name: str, source: str, target: str, *, is_free: bool) -> str | None:
    found = _ANDROID.fullmatch(name) or _FOLDER.fullmatch(name)
    if not found or not are_written_alike(found["code"] or source, source):
        return None
    language, script, region = subtags(target)
    if name.startswith("values"):
        code = language + f"-r{region}" * bool(region)
        if script or region.isdigit():
            code = "+".join(filter(None, ("b", language, script, region)))
        return f"values-{code}{found['more'] or ''}"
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
            parent = folder.parent / (found.groupdict().get("more") or "")
            return (parent / file.relative_to(folder)).with_suffix(suffix), found["code"]
    in_name = _IN_PROSE_NAME if format_of(file.name).name in _PROSE else _IN_NAME
    if (found := in_name.search(file.stem)) and is_known(found["code"]):
        return file.with_name(file.stem[: found.start()] + suffix), found["code"]
    return file.with_suffix(suffix), None
