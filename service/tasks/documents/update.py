"""Update a translated file: translate what is new or changed, and keep the rest as it is.

A lock, which the caller keeps, has a hash of each unit's source and of what the model wrote for it.
In a localisation file, a unit is found by its key. In prose it is found by its position, which
holds only while nothing but the units' words has been edited.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import groupby
from typing import Annotated

from pydantic import BaseModel, Field

from attendant.core.errors import quote, quote_all
from attendant.core.versions import TRANSLATION_LOCK
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.documents.document import Document, Entry, TranslationUnit, entry

EDITED = ""
"""In place of the hash of what the model wrote: a person wrote this."""
_EMPTY = ('""', "''")
"""How tools write a key that is still to be translated."""


class Lock(BaseModel):
    """What a later update needs to know of a translation."""

    format_version: int = Field(TRANSLATION_LOCK.current, le=TRANSLATION_LOCK.current)
    source: str = Field("", description="The SHA-256 of the source file.")
    translation: str = Field("", description="The SHA-256 of the translated file.")
    skeleton: str = Field("", description="A hash of all in the translation that is no unit.")
    units: list[Annotated[str, Field(pattern=r"^\w+:\w+:\w*$")]] = Field(
        [], description="The hashes of each unit's key, its source, and the model's translation."
    )


@dataclass(frozen=True)
class Update:
    document: Document
    """The source, in which what is kept has become skeleton."""
    edited: Collection[str] = ()
    """The keys of the kept units that a person wrote."""
    is_left: bool = False
    """Whether the result is the previous translation as it is."""


def plan_update(source: Document, previous: Document, data: bytes, lock: Lock) -> Update | None:
    """Fill in what `previous`, whose bytes are `data`, can give. None if edits would be lost."""
    own, kept = _entries(source), {key: each for key, (_, each) in _entries(previous).items()}
    known = {key: (before, wrote) for key, before, wrote in (u.split(":") for u in lock.units)}
    if is_prose := not _has_keys(source):
        if _skeleton(previous) != lock.skeleton or len(kept) != len(known):
            is_untouched = sha256(data).hexdigest() == lock.translation
            return Update(source) if is_untouched and not known else None
        kept = dict(zip(known, kept.values(), strict=True))
    items, edited, outdated, dropped = list(source.items), set(), [], []
    moved = {} if is_prose else _moved_items({k: e for k, (_, e) in own.items()}, kept, known)
    for key, old in kept.items():
        if old.written is None or old.written in _EMPTY:
            continue
        before, wrote = known.get(key, (None, EDITED))
        is_edited = wrote != _hash(old.written)
        if (key := moved.get(key, key)) not in own:
            dropped += [old.written if is_prose else old.key] * is_edited
            continue
        index, new = own[key]
        has_changed = before not in (None, _hash(new.source))
        if is_edited or not has_changed:
            items[index] = old.written if old.context == new.context else old.quoted
        if is_edited:
            edited.add(key)
            outdated += [new.key] * has_changed
    warnings = [*source.warnings, *_warnings(outdated, dropped)]
    return Update(replace(source, items=items, warnings=warnings), edited)


def _moved_items(
    own: Mapping[str, Entry], kept: Mapping[str, Entry], known: Mapping[str, tuple[str, str]]
) -> dict[str, str]:
    """Where each kept item of a list is now, or "" if it is gone. A list's items share one key.

    An item follows its source. Without a lock, its position holds only if the length does.
    """
    lists: dict[str, tuple[list[str], list[str]]] = {}
    for side, entries in enumerate((kept, own)):
        for key, each in entries.items():
            lists.setdefault(each.key, ([], []))[side].append(key)
    moved = {}
    for name, (olds, news) in lists.items():
        is_locked = all(key in known for key in olds) and _key(name, len(olds) + 1) not in known
        if max(len(olds), len(news)) < 2 or (not is_locked and len(olds) == len(news)):
            continue
        places: dict[str, list[str]] = {}
        for key in reversed(news if is_locked else []):
            places.setdefault(_hash(own[key].source), []).append(key)
        for key in olds:
            free = places.get(known[key][0]) if is_locked else None
            moved[key] = free.pop() if free else ""
    return moved


def lock_of(
    source: Document, translation: Document, files: tuple[bytes, bytes], edited: Collection[str]
) -> Lock:
    """The lock for a translation, which was read back from the second of the two files."""
    own, written = _entries(source), {key: each for key, (_, each) in _entries(translation).items()}
    if not _has_keys(source):
        is_aligned = _skeleton(source) == _skeleton(translation) and len(own) == len(written)
        written = dict(zip(own, written.values(), strict=True)) if is_aligned else {}
    units = [
        ":".join([key, _hash(each.source), EDITED if key in edited else _hash(new.written or "")])
        for key, (_, each) in own.items()
        if (new := written.get(key))
    ]
    # Without units, the file's hash is what says that a person has written nothing in it.
    source_hash, translation_hash = (sha256(data).hexdigest() for data in files)
    return Lock(
        source=source_hash,
        translation=translation_hash if units or not edited else "",
        skeleton=_skeleton(translation),
        units=units,
    )


def not_updated(name: str) -> ResultWarning:
    return ResultWarning(
        "not_updated",
        f"{quote(name)} is left as it is, since its edits cannot be matched with the source's "
        "paragraphs; update it by hand, or translate it anew",
    )


def _has_keys(document: Document) -> bool:
    return any(isinstance(item, Entry) for item in document.items)


def _entries(document: Document) -> Mapping[str, tuple[int, Entry]]:
    """Each unit and its index, by a hash of its key. In prose, a unit's key is its source."""
    entries, seen = {}, Counter[str]()
    for index, item in enumerate(document.items):
        if not isinstance(item, TranslationUnit):
            continue
        if not isinstance(item, Entry):
            written = item.write(item.texts)
            item = entry([written], item, written, written)
        seen[item.key] += 1
        entries[_key(item.key, seen[item.key])] = index, item
    return entries


def _key(name: str, occurrence: int) -> str:
    return _hash(f"{occurrence} {name}")


def _skeleton(document: Document) -> str:
    runs = groupby((item for item in document.items if item), lambda item: isinstance(item, str))
    return _hash("\0".join("".join(map(str, run)) if is_text else "" for is_text, run in runs))


def _hash(text: str) -> str:
    """Line ends do not count, as version control may change them."""
    return sha256(text.replace("\r\n", "\n").encode()).hexdigest()[:16]


def _warnings(outdated: list[str], dropped: list[str]) -> list[ResultWarning]:
    faults = {
        "edit_outdated": (outdated, "are kept, but their source has changed"),
        "edit_dropped": (dropped, "are left out, since the source no longer has them"),
    }
    return [
        ResultWarning(code, f"these edited translations {fault}: {quote_all(names)}")
        for code, (names, fault) in faults.items()
        if names
    ]
