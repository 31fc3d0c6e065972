"""Patterns for what must survive translation exactly: variables, URLs, code, paths and emoji.

Each pattern asks for a sign that prose lacks, such as a known file extension, so that `and/or` and
`e.g.` stay words. Every repeat is bounded or begins only at a word's start, which keeps a search
linear.
"""

from collections.abc import Iterator

import regex

from attendant.service.tasks.translation.sentences import Span
from attendant.service.tasks.translation.spans import RESERVED, ProtectedSpan, Replacement, SpanKind


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_EXTENSIONS = """
    7z aab aac apk arb asp aspx avi bak bash bat bin bmp bz2 cer cfg cjs class cmd conf config cpp
    crt cs csproj css csv dart dat db deb dll dmg doc docx dump env eps epub exe flac gif gitignore
    gradle gz heic hpp htaccess htm html ico ics ini ipa ipynb iso jar java jpeg jpg js json jsonc
    jsonl jsx key kt lock log lua m4a md mdx mjs mkv mov mp3 mp4 msi npy npz odp ods odt ogg old
    onnx otf parquet pdf pem pfx php pid pkg pkl plist png po pot ppt pptx properties proto ps1 psd
    pt pub py pyc rar rb resx rpm rs rst rtf safetensors scss service sh sln sock sql sqlite srt
    strings svg swift sys tar tex tf tgz tif tiff tmp toml ts tsv tsx ttf txt vcf vtt vue wasm wav
    webm webp whl woff woff2 xlf xliff xls xlsx xml xz yaml yml zip zst
"""
_EXTENSION = rf"\.(?:{_any_of(_EXTENSIONS)}|{_any_of(_EXTENSIONS.upper())})(?!\w)"
_NAME = r"[\w~$%+@#*-]++(?:\.[\w~$%+@#*-]++){0,8}+"
_STEP = rf"(?:\.?{_NAME}|\.\.?)"
"""One folder or file of a path."""
_START = r"(?<![\w.~$%+@#*/\\-])"
_FOLDER = r"[\w.()~$%&+@#{}-]++(?: [\w.()~$&+-]++){0,3}"
_ROOT = (
    r"[A-Za-z]:(?!\\n[A-Z\\])|%\w{1,40}%|\\\\(?:\\\\)?(?:[\w.$-]{1,63}+|\?\\[A-Za-z]:)"
    r"|(?<![^\s(\"'])(?:\.\.?|~)"
)
_ESCAPE = r"(?:[nrt]|u[0-9a-fA-F]{4})"
_SOURCE_FOLDER = _any_of("bin dist etc lib node_modules src tmp usr var")

_PATHS = (
    # Windows's. A folder may have spaces, and so may a file whose name ends in an extension.
    rf"(?<![\w.\\])(?:{_ROOT})\\\\?(?!['\"])(?:{_FOLDER}(?<![A-Za-z]:|\.)\\\\?(?!['\"])|\.\.\\)*+"
    rf"(?:[A-Z][\w-]*+(?: [A-Z0-9(][\w()-]*+){{1,3}}{_EXTENSION}|\.?{_NAME})?+",
    rf"(?<![\w./-])(?:\b[A-Za-z]:|\$\w++|~|\.\.?)(?:/{_STEP}(?<!\.(?!/)))++/?",
    rf"(?<![\w./<-])(?:/\.?{_NAME}){{2,}}+/?|(?<![^\s(\"'])/(?!or\b)[a-z][\w-]++(?:\.\w++)*+/?",
)
_RELATIVE_PATHS = (
    # Not `one\ntwo`, which has a line's end in it.
    rf"{_START}\.?{_NAME}(?:\\\\?(?!{_ESCAPE}){_NAME}|\\(?=[a-z][\w-]*+{_EXTENSION}){_NAME})"
    rf"(?:\\\\?(?![nrt][A-Z]){_NAME})*+",
    rf"{_START}(?:{_SOURCE_FOLDER}|\.{_NAME})(?:/\.?{_NAME})++/?",
    rf"{_START}(?:{_STEP}/){{2,12}}+(?![^\s.,;)])",
)
_FILE_NAMES = (
    rf"{_START}(?:{_STEP}/){{0,12}}+\.?[\w~*+-]{{0,100}}+(?:\.[\w*+-]{{1,40}}+){{0,8}}"
    rf"(?:{_EXTENSION}|(?<=[a-z]{{3}})\.[ch](?![\w.]\w)\b)(?:\.\d{{1,3}}\b)?",
    r"(?<![^\s(\"'])\.[a-z][\w-]{2,40}+(?:\.[a-z]++)*+",
    # A package or a key, as `com.example.app`.
    rf"{_START}[a-z]\w++(?:\.[A-Za-z]\w++){{2,}}+(?:\(\))?",
)

_VERSIONED = """
    [Vv]ersions? [Rr]elease [Bb]uild [Ff]irmware Android Bluetooth Chrome Debian Firefox HTTP Java
    Linux OS PHP Python Ruby Safari TLS Ubuntu USB Windows iOS iPadOS macOS
"""
_PRERELEASE = r"(?:[-+.]?(?i:alpha|beta|rc|dev|pre|post|snapshot|build|[ab](?=\d))(?:\.?\d++)*+)"
_SUFFIX = rf"(?:\.[x*](?!\w))?{_PRERELEASE}{{0,3}}+(?:\+\w++(?:\.\w++)*+)?+(?!\w)"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEXTETS = r"[0-9a-f]{1,4}+(?::[0-9a-f]{1,4}+){0,6}+"
_VERSIONS = (
    rf"(?<![\w.]){_OCTET}(?:\.{_OCTET}){{3}}(?:[:/]\d{{1,5}})?(?!\.?\w)",
    rf"(?<![\w:])(?:{_HEXTETS}::{_HEXTETS}|(?:[0-9a-f]{{1,4}}:){{7}}[0-9a-f]{{1,4}})(?!:?\w)",
    rf"(?<![\w.])[vV]\d++(?:\.\d++){{1,5}}+{_SUFFIX}",
    # Not `1.250.000`, which is a number in German.
    rf"(?<![\w.,])(?![1-9]\d{{0,2}}(?:\.\d{{3}}){{2,5}}+(?!\.?\d))\d++(?:\.\d++){{2,5}}+{_SUFFIX}",
    rf"(?<![\w.,])\d++(?=\.)(?:(?:\.\d++)?\.x\b|\.\d++(?={_PRERELEASE}\b){_SUFFIX}"
    rf"|(?<=\b{_any_of(_VERSIONED)}[ /]\d++)\.\d++{_SUFFIX})",
)

_LANGUAGES = """
    af am ar az be bg bn bs ca cs cy da de el en es et eu fa fi fil fr ga gl gu ha he hi hr hu hy id
    is it iw ja ka kk km kn ko ky lb lo lt lv mk ml mn mr ms mt my nb ne nl nn no pa pl ps pt ro ru
    si sk sl sq sr sv sw ta te th tl tr uk ur uz vi yo yue zh zu
"""
_SCRIPT = _any_of("Arab Cyrl Deva Hans Hant Latn")
_REGION = r"(?:r?[A-Z]{2}|419|001)"
_LOCALE_CODES = (
    rf"(?<![\w-])(?=[a-z]{{2,3}}[-_])(?:{_any_of(_LANGUAGES)}"
    rf"(?:[-_]{_SCRIPT}(?:[-_]{_REGION})?|[-_]{_REGION})(?:\.(?:UTF-8|utf8))?"
    r"|en-(?:us|gb|au|ca)|pt-(?:br|pt)|zh-(?:cn|tw|hk|han[st])|de-de|es-(?:es|mx)|fr-(?:fr|ca))"
    r"(?![\w-])",
)

_FIELD = (
    r"(?:Y{4}|YY|y{4}|yy?|M{1,4}|L{3,4}|mm?|Do|DD?|d{1,4}|E{3,4}|HH?|hh?|ss|SSS|ZZ?|z{1,4}|XXX)"
)
_PLAIN_FIELD = r"(?:YYYY(?:MM(?:DD)?)?|yyyy(?:MM(?:dd)?)?|MMMM|EEEE|dddd)"
"""Date fields that cannot be mistaken for a word."""
_TIME = r"(?:HH?|hh?):(?:mm|MM)"
_BETWEEN = r"(?:[-/.:]|[,.]? |'T'|T| '\w{1,8}' | \[\w{1,8}\] )"
_DATE_PATTERNS = (
    rf"(?<![\w'’])(?=[yYMLmdDEHh]{{1,4}}+(?![a-np-z]))(?=(?:{_FIELD}{_BETWEEN}){{0,3}}"
    rf"(?:{_PLAIN_FIELD}|{_TIME}|(?:MMM|EEE|ddd),? {_FIELD}|[dD]{{1,2}} MMM"
    r"|(?:MM?|mm|DD?|dd?|YY|yy)[-/.](?:MM|DD|dd|YY|yy)|(?:DD|dd|d)[-/.](?:mm|M)|M/[dD]|mm:ss)\b)"
    rf"{_FIELD}(?:{_BETWEEN}?{_FIELD}){{0,12}}(?:(?<=:mm|:ss) (?:[aA](?! [a-z])|tt))?(?!\w)",
    # PHP's.
    r"(?<![\w/.-])(?:Y[-/.]m[-/.]d|[djmn][-/.][djmn][-/.][Yy]|[FM] j, Y|j [FM] Y|[HGgh]:i(?::s)?)"
    r"(?:,? [HGgh]:i(?::s)?)?(?!\w)",
)
_DIRECTIVE = r"%[-_^]?[a-rt-zA-Z](?=T%|[^a-zA-Z]|\Z)"
_NOT_PRINTF = r"(?=%[-_^]?[aAbBCDHIjmMRSTUVwWyYzZPkl])"
_STRFTIME = (
    rf"(?<!\d)(?:{_DIRECTIVE}(?:[-/.:T]|[,.]? )?){{0,3}}?{_NOT_PRINTF}{_DIRECTIVE}"
    rf"(?:(?:[-/.:T]|[,.]? )?{_DIRECTIVE})*+",
)

NUMBER = "37"
"""The placeholder for a count. It takes the plural, and is too large to be spelt out."""

_IN = rf"\n{RESERVED}"
"""The characters that no pattern runs over."""
_PRINTF_TAIL = r"[-+0#]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh|ll|[hlLqjzt])?"
_EMOJI = r"[\p{Extended_Pictographic}\p{Regional_Indicator}★☆]|[0-9#*]\ufe0f?\u20e3"
_TEX = r"(?:nabla|neq|newline|nu|ref|rho|right(?:arrow)?|tau|text(?:bf|it|tt)?(?=\{)|theta|times)"
"""TeX commands that could be mistaken for a newline, return or tab escape."""
_PATTERNS = {
    "boundary": (
        rf"\{{\{{\s?(?:[#/^!]|else\b)[^{{}}{_IN}]{{0,200}}\}}\}}",
        rf"\{{%[^{{}}{_IN}]{{0,200}}%\}}|<%(?![=-])[^%{_IN}]{{1,200}}%>",
    ),
    "early": (
        # These may begin as a shorter variable does. `%name%` is Symfony's.
        *_PATHS,
        r"(?<!\d)%(?:[A-Za-z_]\w{3,60}+(?:\.\w{1,60}+){0,4}%|[A-Za-z_]\w{1,2}+%(?![\w%]))",
        *_STRFTIME,
    ),
    "positional": (
        rf"(?<!\d)%(?!#@){_PRINTF_TAIL}[diuxXfFeEgGcsrp@]",
        rf"\{{(?:[:!][^{{}}{_IN}]{{0,20}})?\}}",
    ),
    "masked": (
        rf"%(?:\d{{1,2}}\$(?!#@)|\([\w.]{{1,80}}\)){_PRINTF_TAIL}[a-zA-Z@]",
        rf"<%[=-][^%{_IN}]{{1,200}}%>|%(?:\d\$)?#@\w{{1,80}}@",
        r"\{\w{1,30}(?: \w{1,30}){1,2}\}|(?<!\S)(?:[<>!=]=++|[-=]>|<-)(?!\S)",
        # Laravel's variables, Vue's literals and links, Android's resources, and TeX.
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
        *_RELATIVE_PATHS,
        *_FILE_NAMES,
        *_LOCALE_CODES,
        *_DATE_PATTERNS,
        r"(?<![\w.])(?:\w++\.){0,8}(?:\w++\(\)|(?=_*+[^\W_]++_++[^\W_])\w++(?:\.[a-z]\w*+)*+)",
        r"(?<![\w-])--[a-z][\w-]*+|(?<![\w&])[@#][^\W\d]\w*+",
    ),
    "version": _VERSIONS,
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
MESSAGE_SYNTAX = regex.compile(r"[\\|{]|''|%\d\$|string/")
"""Signs of escapes or plural branches. A plain text without any needs no document reader."""


def find_patterns(text: str) -> Iterator[Replacement]:
    """A protected span for each match of `PROTECTED`, or for each run of adjacent matches."""
    for run in _runs(PROTECTED.finditer(text)):
        span = (run[0].start(), run[-1].end())
        written = text[slice(*span)]
        if run[0]["boundary"]:
            yield span, [ProtectedSpan(SpanKind.BOUNDARY, written)]
        elif run[0]["void"]:
            yield span, [ProtectedSpan(SpanKind.VOID, written, " ")]
        elif run[0]["version"] and not run[1:]:
            yield span, [ProtectedSpan(SpanKind.PLACEHOLDER, written, written)]
        else:
            hint = likeness_of(written)
            is_positional = any(found["positional"] for found in run)
            yield (
                span,
                [ProtectedSpan(SpanKind.PLACEHOLDER, written, hint, is_positional=is_positional)],
            )


def likeness_of(variable: str) -> str:
    """`NUMBER` if the variable's type or name says that it is a count, and otherwise empty."""
    is_count = len(variable) < 100 and "/" not in variable and _COUNT.search(variable)
    return NUMBER if is_count else ""


def _runs(matches: Iterator[regex.Match[str]]) -> Iterator[list[regex.Match[str]]]:
    """Group the matches that form one word, as in `%d/%d` or `{name}{suffix}`."""
    run: list[regex.Match[str]] = []
    for found in matches:
        is_masked = run and not any(each["boundary"] or each["void"] for each in (run[-1], found))
        if run and not (is_masked and found.string[run[-1].end() : found.start()] in _JOINTS):
            yield run
            run = []
        run.append(found)
    if run:
        yield run


def find_icu_syntax(text: str) -> Iterator[tuple[Span, SpanKind, str]]:
    """The range, kind and hint of each bit of syntax in ICU's `plural` and `select`.

    This is for a text that was not parsed as a message, because it is in markup or is not valid
    ICU. Its branches are then translated one by one.
    """
    kinds: list[str] = []
    for found in _CHOICE.finditer(text) if "{" in text else ():
        if found["kind"]:
            kinds.append(found["kind"])
        elif kinds and found["last"]:
            kinds.pop()
        elif not (kinds and found["next"]):
            if found[0] == "#" and any(kind != "select" for kind in kinds[-8:]):
                yield found.span(), SpanKind.PLACEHOLDER, NUMBER
            continue
        yield found.span(), SpanKind.BOUNDARY, "1" if _SINGULAR.search(found[0]) else NUMBER
