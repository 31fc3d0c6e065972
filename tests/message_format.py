"""ICU's MessageFormat as a program runs it, to check that a translated message is still one."""

import re

from babel import Locale

ARGUMENT = re.compile(r"\{\s*(\w+)\s*(?:,\s*(\w+)\s*(?:,\s*(?:offset:(\d+))?)?)?")
SELECTOR = re.compile(r"\s*(=?\w+)\s*\{")
QUOTED = re.compile(r"'((?:[^']|'')*)(?:'|\Z)")


def formatted(message, language, **values):
    text, end = _message(message, 0, Locale(language), values, None)
    assert end == len(message), message
    return text


def _message(message, at, locale, values, number):
    text = ""
    while at < len(message) and message[at] != "}":
        sign, following = message[at], message[at + 1 : at + 2]
        if sign == "{":
            part, at = _argument(message, at, locale, values)
        elif sign + following == "''":
            part, at = "'", at + 2
        elif sign == "'" and following in ("{", "}", *"#" * (number is not None)):
            found = QUOTED.match(message, at)
            part, at = found[1].replace("''", "'"), found.end()
        else:
            part, at = str(number) if sign == "#" and number is not None else sign, at + 1
        text += part
    return text, at


def _argument(message, at, locale, values):
    found = ARGUMENT.match(message, at)
    value, kind, at = values[found[1]], found[2], found.end()
    if kind in (None, "number"):
        assert message[at] == "}", message
        return str(value), at + 1
    number = None if kind == "select" else value - int(found[3] or 0)
    branches = {}
    while selector := SELECTOR.match(message, at):
        assert selector[1] not in branches, message
        branches[selector[1]], at = _message(message, selector.end(), locale, values, number)
        at += 1
    rule = locale.plural_form if kind == "plural" else locale.ordinal_form
    keys = [value] if number is None else [f"={value}", rule(number)]
    chosen = next((branches[key] for key in keys if key in branches), branches["other"])
    return chosen, message.index("}", at) + 1
