"""What has to come through any model exactly: placeholders, addresses, code and emoji."""

from collections.abc import Iterator

import regex

from attendant.service.tasks.translation import identifiers
from attendant.service.tasks.translation.marks import Found, Mark
from attendant.service.tasks.translation.tags import RESERVED, Kind

NUMBER = "37"
"""The likeness of a placeholder for a count: a plural, and too large to be spelt out."""

_IN = rf"\n{RESERVED}"
"""What nothing here runs over. Lengths are bounded too, which keeps the search linear."""
_PRINTF_TAIL = r"[-+0#]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh|ll|[hlLqjzt])?"
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}★☆]|[0-9#*]\ufe0f?\u20e3"
_TEX = r"(?:nabla|neq|newline|nu|ref|rho|right(?:arrow)?|tau|text(?:bf|it|tt)?(?=\{)|theta|times)"
"""Commands that begin as an escape does."""
_PATTERNS = {
    "wall": (
        rf"\{{\{{\s?(?:[#/^!]|else\b)[^{{}}{_IN}]{{0,200}}\}}\}}",
        rf"\{{%[^{{}}{_IN}]{{0,200}}%\}}|<%(?![=-])[^%{_IN}]{{1,200}}%>",
    ),
    "early": (
        # These may begin as a shorter placeholder does. `%name%` is Symfony's.
        *identifiers.PATHS,
        r"(?<!\d)%(?:[A-Za-z_]\w{3,60}+(?:\.\w{1,60}+){0,4}%|[A-Za-z_]\w{1,2}+%(?![\w%]))",
        *identifiers.STRFTIME,
    ),
    "ordered": (
        rf"(?<!\d)%(?!#@){_PRINTF_TAIL}[diuxXfFeEgGcsrp@]",
        rf"\{{(?:[:!][^{{}}{_IN}]{{0,20}})?\}}",
    ),
    "atom": (
        rf"%(?:\d{{1,2}}\$(?!#@)|\([\w.]{{1,80}}\)){_PRINTF_TAIL}[a-zA-Z@]",
        rf"<%[=-][^%{_IN}]{{1,200}}%>|%(?:\d\$)?#@\w{{1,80}}@",
        r"\{\w{1,30}(?: \w{1,30}){1,2}\}|(?<!\S)(?:[<>!=]=++|[-=]>|<-)(?!\S)",
        # Laravel's placeholders, Vue's literals and links, Android's resources, and TeX.
        r"(?<![\w:)\]}>*\\])::?(?![DPp]\b)[A-Za-z_]\w*+(?::(?!\S\w))?",
        rf"\{{'[^'{_IN}]{{1,40}}'\}}|@(?:\.[a-z]++)?:(?:[\w.-]*\w|\([\w.-]++\))",
        r"(?<!\w)(?:@\+?(?:\w++:)?[a-z]++|\?(?:android:)?attr)/\w++(?:\.\w++)*+",
        rf"(?<![\w\\])\\(?:(?![nrt]|u[0-9a-fA-F]{{4}})[a-zA-Z]++|{_TEX}\b)",
        r"%%|(?<![\d ])%\d|(?<!\d )%\d\b",
        rf"\{{\{{\{{[^{{}}{_IN}]{{1,200}}\}}\}}\}}|\{{\{{[^{{}}{_IN}]{{1,200}}\}}\}}",
        rf"[$%#]?\{{ ?[\w.\[\]-]{{1,80}} ?(?:[,:!][^{{}}{_IN}]{{0,80}})?\}}",
        rf"\$t\([^(){_IN}]{{1,200}}\)|(?<!\w)\$[A-Za-z_]\w*+\$?|&#?\w{{1,32}};",
        rf"``[^`{_IN}]{{1,500}}``|`[^`{_IN}]{{1,500}}`(?!\w)",
        rf"</?[A-Za-z0-9|][\w|:-]{{0,40}}(?: [^<>={_IN}]{{1,40}}=[^<>{_IN}]{{1,500}})? ?/?>",
        # An address does not end in the sentence's punctuation, or in its closing bracket.
        rf"(?<![\w.+-])(?:[a-zA-Z][a-zA-Z0-9+]{{1,15}}://|www\.|mailto:)"
        rf"(?:[.,;:!?'*]*+(?:[^\s<>\\\"“”„«»()\[\].,;:!?'*。，、{RESERVED}]"
        rf"|\([^\s()<>{RESERVED}]{{0,200}}\)|\[[^\s\[\]{RESERVED}]{{0,200}}\]))++",
        r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+",
        r"(?<![\w.-])(?:[a-z0-9-]{1,63}\.){1,5}(?:com|org|net|edu|gov|io)\b(?:/[\w/=?&#%-]*+)?",
        *identifiers.RELATIVE_PATHS,
        *identifiers.FILE_NAMES,
        *identifiers.LOCALE_CODES,
        *identifiers.DATE_PATTERNS,
        r"(?<![\w.])(?:\w++\.){0,8}(?:\w++\(\)|(?=_*+[^\W_]++_++[^\W_])\w++(?:\.[a-z]\w*+)*+)",
        r"(?<![\w-])--[a-z][\w-]*+|(?<![\w&])[@#][^\W\d]\w*+",
    ),
    "version": identifiers.VERSIONS,
    "void": (
        r"(?:\x1b\[[0-9;]{0,40}[A-Za-z]|[\x00-\x08\x0e-\x1b\x7f])++",
        rf"(?![©®™](?!\ufe0f))(?:(?={_EMOJI})[^{RESERVED}]"
        r"[\p{Grapheme_Extend}\p{Emoji_Modifier}\u200d\u20e3]*+)++",
        r"(?<!\S)(?:[:;]-?[()DPp]|<3|\([\^*>oT;-][_.o-][\^*<oT;-]\)|\^[_.]?\^)(?![^\s.,!?])",
    ),
}
_WORD = (
    r"(?![yYMLmdDEHhFj]{1,8}+\b)[^\W\d_ℹ]{1,40}+"
    r"(?:['’]\p{Ll}{1,20}+|-\p{Ll}{3,20}+(?<!han[st])){0,3}+"
)
_PROSE = rf"(?<!\w)(?:[\"“„«(]?(?:{_WORD}|\d{{1,20}}+)[,.;:!?\"”“»)]{{0,2}}+(?:\s++|\Z))++"
"""Whole words that begin none of the patterns. Skipping them makes a search many times faster."""
_SPANS = "|".join(f"(?P<{name}>{'|'.join(patterns)})" for name, patterns in _PATTERNS.items())
PROTECTED = regex.compile(rf"{_PROSE}(*SKIP)(*FAIL)|(?!\s|(?<=[a-z])[a-z])(?:{_SPANS})")
_JOINTS = ("", *"/:.-_=x")
_COUNT = regex.compile(
    r"^%[^a-z]*(?:\(.*\))?[^a-z]*[hljzt]{0,2}[diuf]$"
    r"|^[%{:$<#].*(?:\b(?:n|num|number|total|min|max|limit|size|digits|seconds|minutes|hours|days)"
    r"\b|(?<!ac|dis)count(?:er)?\b)",
    regex.I,
)
_SINGULAR = regex.compile(r"(?:\bone|=1)\s*+\{\Z")
_CHOICE = regex.compile(
    r"\{\s*+[\w.]++\s*+,\s*+(?P<kind>plural|selectordinal|select)\s*+,(?:\s*+offset:\d++)?"
    r"\s*+[=\w]++\s*+\{"
    r"|(?P<next>\}\s*+[=\w]++\s*+\{)|(?P<last>\}\s*+\})|\{[^{}]{0,200}\}|#"
)


def placeholders(text: str) -> Iterator[Found]:
    for run in _runs(PROTECTED.finditer(text)):
        span = (run[0].start(), run[-1].end())
        written = text[slice(*span)]
        if run[0]["wall"]:
            yield span, [Mark(Kind.WALL, written)]
        elif run[0]["void"]:
            yield span, [Mark(Kind.VOID, written, " ")]
        elif run[0]["version"] and not run[1:]:
            yield span, [Mark(Kind.ATOM, written, written)]
        else:
            likeness = likeness_of(written)
            is_ordered = any(found["ordered"] for found in run)
            yield span, [Mark(Kind.ATOM, written, likeness, is_ordered=is_ordered)]


def likeness_of(placeholder: str) -> str:
    """A number if its type or its name says that it is a count, and else nothing."""
    is_count = len(placeholder) < 100 and "/" not in placeholder and _COUNT.search(placeholder)
    return NUMBER if is_count else ""


def _runs(matches: Iterator[regex.Match[str]]) -> Iterator[list[regex.Match[str]]]:
    """Atoms with no space between them are one word, as in `%d/%d` or `{name}{suffix}`."""
    run: list[regex.Match[str]] = []
    for found in matches:
        is_atom = run and not any(each["wall"] or each["void"] for each in (run[-1], found))
        if run and not (is_atom and found.string[run[-1].end() : found.start()] in _JOINTS):
            yield run
            run = []
        run.append(found)
    if run:
        yield run


def choices(text: str) -> Iterator[tuple[tuple[int, int], Kind, str]]:
    """The syntax of ICU's `plural` and `select`, where a text was not read as a message.

    That is in markup, or if it is not valid ICU. The branches are then translated one by one.
    With each span comes its likeness: for a branch's start, what the counts in it stand for.
    """
    kinds: list[str] = []
    for found in _CHOICE.finditer(text) if "{" in text else ():
        if found["kind"]:
            kinds.append(found["kind"])
        elif kinds and found["last"]:
            kinds.pop()
        elif not (kinds and found["next"]):
            if found[0] == "#" and any(kind != "select" for kind in kinds[-8:]):
                yield found.span(), Kind.ATOM, NUMBER
            continue
        yield found.span(), Kind.WALL, "1" if _SINGULAR.search(found[0]) else NUMBER
