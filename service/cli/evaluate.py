"""Score a running server on a labelled set: BLEU and chrF, perplexity, accuracy or F1."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from attendant.core.errors import InvalidRequestError
from attendant.service.cli.common import add_encoding_argument, add_url_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tasks = parser.add_subparsers(title="tasks", metavar="TASK", required=True)
    for name, about, add_own, score in (
        ("translation", "Score translations against references.", _add_translation, _translation),
        ("perplexity", "Score how well a decoder predicts a text.", _add_perplexity, _perplexity),
        ("classification", "Score a classifier on labelled texts.", _add_table, _classification),
        ("answers", "Score the answers to questions.", _add_questions, _answers),
    ):
        task = tasks.add_parser(name, help=about, description=about)
        add_own(task)
        task.add_argument("--limit", type=_positive, metavar="N", help="use only the first N")
        add_encoding_argument(task)
        add_url_argument(task)
        task.add_argument("--json", action="store_true", help="print the scores as JSON")
        task.set_defaults(score=score)


def run(args: argparse.Namespace) -> None:
    args.score(args)


def _add_perplexity(task: argparse.ArgumentParser) -> None:
    task.add_argument("text", type=Path, metavar="TEXT", help="a text file")
    task.add_argument("--model", help="default: the first decoder")
    task.add_argument(
        "--passage",
        type=_positive,
        default=2000,
        metavar="N",
        help="score passages of up to N characters, each by itself; default: %(default)s",
    )


def _perplexity(args: argparse.Namespace) -> None:
    from attendant.service.evaluation.parallel_text import read_lines
    from attendant.service.evaluation.perplexity import measure, passages

    lines = [line for line in read_lines(args.text, args.encoding) if line][: args.limit]
    scores = measure(args.url, list(passages(lines, args.passage)), args.model)
    if args.json:
        print(json.dumps(asdict(scores)))
    else:
        print(f"{scores.model}: perplexity {scores.perplexity:.3f} on {scores.tokens:,} tokens")


def _add_table(task: argparse.ArgumentParser) -> None:
    task.add_argument(
        "table", type=Path, metavar="TABLE", help="CSV or TSV: a text or a pair, and a label"
    )
    task.add_argument("--model", help="default: the first classifier")


def _classification(args: argparse.Namespace) -> None:
    from attendant.service.evaluation.classification import measure, read_examples

    scores = measure(args.url, read_examples(args.table, args.encoding)[: args.limit], args.model)
    line = f"{scores.model}: accuracy {scores.accuracy:.2%}, macro F1 {scores.macro_f1:.2%}"
    print(json.dumps(asdict(scores)) if args.json else f"{line} on {scores.examples:,} rows")


def _add_questions(task: argparse.ArgumentParser) -> None:
    task.add_argument("questions", type=Path, metavar="JSON", help="in the format of SQuAD 1.1")
    task.add_argument("--model", help="default: the first that answers")


def _answers(args: argparse.Namespace) -> None:
    from attendant.service.evaluation.answers import measure, read_questions

    scores = measure(
        args.url, read_questions(args.questions, args.encoding)[: args.limit], args.model
    )
    line = f"{scores.model}: exact match {scores.exact_match:.2%}, F1 {scores.f1:.2%}"
    print(json.dumps(asdict(scores)) if args.json else f"{line} on {scores.questions:,} questions")


def _add_translation(task: argparse.ArgumentParser) -> None:
    task.add_argument("sources", type=Path, metavar="SOURCES", help="a file of one sentence a line")
    task.add_argument("references", type=Path, metavar="REFERENCES", help="their translations")
    task.add_argument("--target", required=True, help="the language of the references")
    task.add_argument("--source", default="auto", help="the language of the sources")
    task.add_argument("--model", help="default: the first that serves the pair")
    task.add_argument(
        "--beam-size", type=int, help="default: the server's, 4, or 1 for a chat model"
    )
    task.add_argument("--output", type=Path, metavar="FILE", help="also save the translations")
    task.add_argument(
        "--faults",
        type=Path,
        metavar="FILE",
        help="save the lines that are invented, copied, not translated or have changed numbers, "
        "as JSON lines",
    )


def _translation(args: argparse.Namespace) -> None:
    from attendant.service.evaluation.faults import count_faults, judge
    from attendant.service.evaluation.parallel_text import read_parallel_text
    from attendant.service.evaluation.translation import score, translate_all

    sources, references = read_parallel_text(args.sources, args.references, args.encoding)
    sources, references = sources[: args.limit], references[: args.limit]
    _check_output("--output", args.output, [args.sources, args.references])
    _check_output("--faults", args.faults, [args.sources, args.references, args.output])
    translated = translate_all(
        args.url,
        sources,
        target=args.target,
        source=args.source,
        model=args.model,
        beam_size=args.beam_size,
    )
    outputs, warnings = [each.text for each in translated], [each.warnings for each in translated]
    if args.output:
        _write_lines(args.output, outputs)
    faults = judge(sources, outputs, references, warnings, target=args.target, source=args.source)
    if args.faults:
        _write_lines(args.faults, [json.dumps(asdict(each), ensure_ascii=False) for each in faults])
    scores, counts = score(outputs, references, args.target), count_faults(faults)
    if args.json:
        print(json.dumps(asdict(scores) | asdict(counts)))
        return
    print(f"{scores.sentences} sentences")
    print(f"BLEU {scores.bleu:5.2f}  {scores.bleu_signature}")
    print(f"chrF {scores.chrf:5.2f}  {scores.chrf_signature}")
    for name, count in (
        ("Invented", counts.invented),
        ("Copied", counts.copied),
        ("  with a warning", counts.copied_with_warning),
        ("  without a warning", counts.copied_without_warning),
        ("Warned of as not translated", counts.not_translated),
        ("Changed numbers", counts.changed_numbers),
    ):
        print(f"{name:<28}{count:>6}  {count / scores.sentences:7.2%}")


def _check_output(option: str, output: Path | None, others: Sequence[Path | None]) -> None:
    """Check that a file can be written, before the minutes of translating."""
    if output is None:
        return
    if output.exists() and any(other and output.samefile(other) for other in others):
        raise InvalidRequestError(f"{option} would overwrite {output}; name another file")
    output.touch()


def _write_lines(file: Path, lines: Sequence[str]) -> None:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("should be a whole number above 0")
    return int(text)
