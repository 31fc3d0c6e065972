"""Patterns for what only a program reads: paths, file names, versions, locale codes, date patterns.

Each asks for a sign that prose lacks, such as a known extension, so `and/or` and `e.g.` stay words.
Every repeat is bounded or begins only at a word's start, which keeps a search linear.
"""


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

PATHS = (
    # Windows's. A folder may have spaces, and so may a file whose name ends in an extension.
    rf"(?<![\w.\\])(?:{_ROOT})\\\\?(?!['\"])(?:{_FOLDER}(?<![A-Za-z]:|\.)\\\\?(?!['\"])|\.\.\\)*+"
    rf"(?:[A-Z][\w-]*+(?: [A-Z0-9(][\w()-]*+){{1,3}}{_EXTENSION}|\.?{_NAME})?+",
    rf"(?<![\w./-])(?:\b[A-Za-z]:|\$\w++|~|\.\.?)(?:/{_STEP}(?<!\.(?!/)))++/?",
    rf"(?<![\w./<-])(?:/\.?{_NAME}){{2,}}+/?|(?<![^\s(\"'])/(?!or\b)[a-z][\w-]++(?:\.\w++)*+/?",
)
RELATIVE_PATHS = (
    # Not `one\ntwo`, which has a line's end in it.
    rf"{_START}\.?{_NAME}(?:\\\\?(?!{_ESCAPE}){_NAME}|\\(?=[a-z][\w-]*+{_EXTENSION}){_NAME})"
    rf"(?:\\\\?(?![nrt][A-Z]){_NAME})*+",
    rf"{_START}(?:{_SOURCE_FOLDER}|\.{_NAME})(?:/\.?{_NAME})++/?",
    rf"{_START}(?:{_STEP}/){{2,12}}+(?![^\s.,;)])",
)
FILE_NAMES = (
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
VERSIONS = (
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
LOCALE_CODES = (
    rf"(?<![\w-])(?=[a-z]{{2,3}}[-_])(?:{_any_of(_LANGUAGES)}"
    rf"(?:[-_]{_SCRIPT}(?:[-_]{_REGION})?|[-_]{_REGION})(?:\.(?:UTF-8|utf8))?"
    r"|en-(?:us|gb|au|ca)|pt-(?:br|pt)|zh-(?:cn|tw|hk|han[st])|de-de|es-(?:es|mx)|fr-(?:fr|ca))"
    r"(?![\w-])",
)

_FIELD = (
    r"(?:Y{4}|YY|y{4}|yy?|M{1,4}|L{3,4}|mm?|Do|DD?|d{1,4}|E{3,4}|HH?|hh?|ss|SSS|ZZ?|z{1,4}|XXX)"
)
_PLAIN_FIELD = r"(?:YYYY(?:MM(?:DD)?)?|yyyy(?:MM(?:dd)?)?|MMMM|EEEE|dddd)"
"""Never a word."""
_TIME = r"(?:HH?|hh?):(?:mm|MM)"
_BETWEEN = r"(?:[-/.:]|[,.]? |'T'|T| '\w{1,8}' | \[\w{1,8}\] )"
DATE_PATTERNS = (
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
STRFTIME = (
    rf"(?<!\d)(?:{_DIRECTIVE}(?:[-/.:T]|[,.]? )?){{0,3}}?{_NOT_PRINTF}{_DIRECTIVE}"
    rf"(?:(?:[-/.:T]|[,.]? )?{_DIRECTIVE})*+",
)
