"""The report and flags that `train graph` and `label` share, made from the API's own fields."""

import argparse
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from attendant.core.errors import InvalidRequestError, quote_all
from attendant.core.validation import plain_message
from attendant.core.warnings import ResultWarning
from attendant.graphs.options import ReadOptions
from attendant.models.training.gcn.options import FitOptions
from attendant.runtime.gcn.card import ColumnUse, Scores, Validation
from attendant.service.client import results

LISTS = ("features", "unlabeled_values")
SWITCHES = ("directed", "header", "structure")
BASELINES = {
    "no_graph": "Without the graph",
    "majority": "Always the same answer",
    "popularity": "By the nodes' degrees alone",
}
MEASURES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "auc": "AUC",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "precision_at_k": "precision at {k}",
    "recall_at_k": "recall at {k}",
    "ndcg_at_k": "NDCG at {k}",
}

Options = TypeVar("Options", bound=BaseModel)


def add_graph_arguments(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("graph", type=Path, metavar="GRAPH", help=what)
    parser.add_argument("edges", type=Path, nargs="*", metavar="EDGES", help="tables of edges")
    parser.add_argument(
        "--nodes",
        type=Path,
        action="append",
        default=[],
        metavar="TABLE",
        help="a table of another type of node; may be repeated",
    )
    for title, schema in (("fitting", FitOptions), ("reading", ReadOptions)):
        group = parser.add_argument_group(title)
        for name, field in schema.model_fields.items():
            if title == "reading" and name in FitOptions.model_fields:
                continue
            flag, meaning = flag_of(name), (field.description or "").replace("`", "")
            if name in SWITCHES:
                group.add_argument(flag, action=argparse.BooleanOptionalAction, help=meaning)
            elif name == "column_types":
                group.add_argument(flag, type=_pairs, metavar="A=TYPE,B=TYPE", help=meaning)
            elif name in LISTS:
                group.add_argument(flag, type=_items, metavar="A,B", help=meaning)
            else:
                group.add_argument(
                    flag,
                    type=_json_or_text
                    if name in ("class_weight", "source_type", "target_type")
                    else str,
                    help=meaning,
                )


def paths_of(args: argparse.Namespace) -> tuple[list[Path], list[Path]]:
    """Return the tables of nodes and of edges. A single file counts as edges."""
    return ([args.graph, *args.nodes], args.edges) if args.edges else (args.nodes, [args.graph])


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
    validation: Validation | results.Validation | None,
    columns: Iterable[ColumnUse | results.ColumnUse],
    warnings: Iterable[ResultWarning | results.Notice],
) -> None:
    alike: dict[tuple[str, str, str], list[str]] = {}
    for column in columns:
        alike.setdefault((column.type, column.use, column.reason), []).append(column.name)
    lines = [
        f"{use.capitalize()}: {quote_all(names)} ({kind}): {reason}"
        for (kind, use, reason), names in alike.items()
    ]
    lines += [f"Warning: {warning.message}" for warning in warnings]
    if validation is not None:
        lines.append(f"On {validation.count:,} held-out cases: {_measures(validation)}")
        for name, title in BASELINES.items():
            if scores := getattr(validation.baselines, name, None):
                lines.append(f"  {title}: {_measures(scores)}")
    for line in lines:
        print(line, file=sys.stderr)


def _measures(scores: Scores | results.Scores) -> str:
    values = ((title.format(k=scores.k), getattr(scores, name)) for name, title in MEASURES.items())
    return ", ".join(f"{title} {value:.3f}" for title, value in values if value is not None)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _json_or_text(text: str) -> object:
    with suppress(ValueError):
        if text.startswith(("[", "{")):
            return json.loads(text)
    return text


def _pairs(text: str) -> object:
    if (parsed := _json_or_text(text)) is not text:
        return parsed
    pairs = (item.rpartition("=") for item in text.split(","))
    return {name.strip(): value.strip() for name, _, value in pairs}


def _items(text: str) -> object:
    parsed = _json_or_text(text)
    return [item.strip() for item in text.split(",") if item] if parsed is text else parsed
