"""The flags that `train graph` and `label` share, made from the API's own fields."""

import argparse
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from attendant.models.gcn.card import Validation
from attendant.models.gcn.training.options import FitOptions
from attendant.models.graphs.options import ReadOptions
from attendant.models.notices import Notice
from attendant.models.validation import plain_message
from attendant.service.client import results
from attendant.service.errors import InvalidRequestError

LISTS = ("features", "unlabeled_values")
SWITCHES = ("directed", "header", "structure")

Options = TypeVar("Options", bound=BaseModel)


def add_graph_arguments(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH", help=what)
    parser.add_argument("edges", type=Path, nargs="?", metavar="EDGES", help="a table of edges")
    for title, schema in (("fitting", FitOptions), ("reading", ReadOptions)):
        group = parser.add_argument_group(title)
        for name, field in schema.model_fields.items():
            flag, meaning = flag_of(name), (field.description or "").replace("`", "")
            if name in SWITCHES:
                group.add_argument(flag, action=argparse.BooleanOptionalAction, help=meaning)
            elif name in LISTS:
                group.add_argument(flag, type=_items, metavar="A,B", help=meaning)
            else:
                group.add_argument(
                    flag, type=_json_or_text if name == "class_weight" else str, help=meaning
                )


def paths_of(args: argparse.Namespace) -> list[Path]:
    return [args.graph, args.edges] if args.edges else [args.graph]


def options_of(args: argparse.Namespace, schema: type[Options]) -> Options:
    given = {
        name: value for name in schema.model_fields if (value := getattr(args, name)) is not None
    }
    try:
        return schema.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        message = plain_message(fault)
        raise InvalidRequestError(f"{flag_of(str(fault['loc'][0]))} {message}") from None


def report(
    validation: Validation | results.Validation | None, notices: Iterable[Notice | results.Notice]
) -> None:
    for notice in notices:
        print(f"Warning: {notice.message}", file=sys.stderr)
    if validation is not None:
        auc = "" if validation.auc is None else f", AUC {validation.auc:.3f}"
        print(
            f"On {validation.count:,} held-out cases: accuracy {validation.accuracy:.3f}, "
            f"macro F1 {validation.macro_f1:.3f}{auc}",
            file=sys.stderr,
        )


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _json_or_text(text: str) -> object:
    with suppress(ValueError):
        if text.startswith(("[", "{")):
            return json.loads(text)
    return text


def _items(text: str) -> object:
    parsed = _json_or_text(text)
    return [item.strip() for item in text.split(",") if item] if parsed is text else parsed
