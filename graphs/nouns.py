"""What the name of a column or table says about the kind of thing that it holds."""

import re

from attendant.graphs.schema import same_noun, singulars


def words_of(name: str) -> list[str]:
    """`fromUserId` has the words `from`, `user` and `id`."""
    return re.findall(r"[^\W\d_]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower())


_PEOPLE = set(
    words_of(
        "user customer account person people member client student author patient employee "
        "reviewer visitor reader player shopper subscriber card"
    )
)
_THINGS = set(
    words_of(
        "item movie film product book song track album artist merchant store shop business game "
        "article paper post video course page tag group company venue hotel restaurant recipe "
        "job app ad order device category topic drug disease"
    )
)
_ID_WORDS = {"id", "ids", "uuid", "key", "no", "number", "code", "name", "node", "nodes", "vertex"}
_ROLE_WORDS = {"source", "target", "from", "to", "src", "dst", "dest", "tgt", "start", "end"}


def noun_of(name: str) -> str:
    """Return the word that says what is named, such as `user`. It is empty for `source` or `id`."""
    words = [word for word in words_of(name) if word[1:] and word not in _ID_WORDS | _ROLE_WORDS]
    stems = (stem for word in reversed(words) for stem in (word, word.removesuffix("id")))
    return next(filter(is_entity, stems), words[-1] if words else "")


def is_entity(noun: str) -> bool:
    """Whether this is one of the usual kinds of node. `manager` and `parent` are only roles."""
    return bool(singulars(noun) & (_PEOPLE | _THINGS))


def names_ids(name: str) -> bool:
    """Whether a column is named like `account_id` or `user`, and not like `user_age`."""
    *_, last = words_of(name) or [""]
    return last == "id" or is_entity(last.removesuffix("id"))


def are_different_kinds(one: str, other: str) -> bool:
    """Whether two nouns cannot be the same things. An author may well be a user too."""
    both_people = all(singulars(noun) & _PEOPLE for noun in (one, other))
    return is_entity(one) and is_entity(other) and not both_people and not same_noun(one, other)
