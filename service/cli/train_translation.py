"""Train an encoder-decoder on parallel text. The same command resumes it."""

import argparse
import random
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from pydantic import ValidationError
from tqdm import tqdm

from attendant.core.errors import TrainingError
from attendant.core.languages import canonical, code_of, usual_script
from attendant.core.validation import plain_message
from attendant.export.process import say
from attendant.models.training.translation.settings import PRESETS, Settings
from attendant.service.cli.common import add_encoding_argument
from attendant.service.cli.graph_options import flag_of
from attendant.service.evaluation.parallel_text import read_parallel_text
from attendant.service.serve.children import stop_event

if TYPE_CHECKING:
    from attendant.models.training.translation.run import Run

MOST_HELD_OUT = 1000
HELD_OUT_SHARE = 0.05
FEWEST_PAIRS = 20
NOT_LANGUAGES = ("gz", "txt", "src", "tgt", "trg", "tok", "raw", "ref", "val", "dev", "tsv", "csv")
"""Suffixes of corpora, of which several are also some language's code."""

Pairs = Sequence[tuple[str, str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", type=Path, metavar="SOURCES", help="one sentence a line")
    parser.add_argument("targets", type=Path, metavar="TARGETS", help="their translations")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the checkpoint")
    for side in ("source", "target"):
        parser.add_argument(
            f"--{side}", metavar="LANGUAGE", help="default: from a file's name, such as train.en"
        )
    parser.add_argument(
        "--validation",
        type=Path,
        nargs=2,
        metavar=("SOURCES", "TARGETS"),
        help=f"default: hold out a twentieth of the pairs, up to {MOST_HELD_OUT:,}",
    )
    add_encoding_argument(parser)
    parser.add_argument("--preset", choices=PRESETS, default="tiny", help="default: %(default)s")
    group = parser.add_argument_group("settings", f"Their values in {' / '.join(PRESETS)} follow.")
    for name, field in Settings.model_fields.items():
        values = dict.fromkeys(str(getattr(preset, name)) for preset in PRESETS.values())
        shown = values if len(values) == 1 else [str(getattr(p, name)) for p in PRESETS.values()]
        group.add_argument(
            flag_of(name), metavar="X", help=f"{field.description} {' / '.join(shown)}"
        )


def run(args: argparse.Namespace) -> None:
    settings, out = _settings(args), args.out.expanduser()
    pairs = _read(args.sources, args.targets, args.encoding)
    source = _language("--source", args.source, args.sources)
    target = _language("--target", args.target, args.targets)
    if source == target:
        raise TrainingError(f"both sides are {source}; give another --source or --target")
    if args.validation:
        validation = _read(args.validation[0], args.validation[1], args.encoding)
    else:
        pairs, validation = _split(pairs)

    from attendant.models.training.translation.checkpoint import Trained
    from attendant.models.training.translation.journal import FOLDER, LOCK, is_for_training
    from attendant.models.training.translation.run import Run
    from attendant.service.evaluation.translation import bleu_of

    if not is_for_training(out):
        raise TrainingError(f"{out} holds something that is no run; give a new or an empty folder")
    (out / FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / FOLDER / LOCK, timeout=0):
            languages = Trained(source=source, target=target)
            _train(Run(pairs, validation, languages, settings, out, bleu_of(target)), settings)
    except Timeout:
        raise TrainingError(f"another process is training into {out}") from None
    print(out)


def _train(run: "Run", settings: Settings) -> None:
    learner = run.learner
    for warning in run.warnings:
        say(f"Warning: {warning.message}")
    weights = sum(each.numel() for each in learner.model.parameters() if each.requires_grad)
    say(
        f"Training {weights:,} weights on {len(run.rows):,} pairs, from step {learner.steps:,} "
        f"of {settings.steps:,} ({learner.device}, {'bf16' if learner.in_bfloat16 else 'fp32'})"
    )
    with (
        _held_signals() as stop,
        tqdm(
            total=settings.steps, initial=learner.steps, unit=" steps", disable=None, leave=False
        ) as bar,
    ):
        for progress in run.steps():
            bar.set_postfix_str(f"loss {progress.loss:.3f}", refresh=False)
            bar.update()
            if progress.bleu is not None:
                line = f"Step {progress.step:,}: loss {progress.loss:.3f}, BLEU {progress.bleu:.1f}"
                bar.write(line, sys.stderr)
            if stop.is_set():
                run.save()
                bar.write(f"Saved step {progress.step:,}; the same command resumes", sys.stderr)
                raise KeyboardInterrupt
    outcome = run.finish()
    which = f"average of {outcome.averaged} checkpoints" if outcome.averaged > 1 else "last step"
    say(f"The {which} has a validation BLEU of {outcome.bleu:.1f}, decoded greedily")


@contextmanager
def _held_signals() -> Iterator[threading.Event]:
    """An event that a first Ctrl-C sets, so that the step can finish. A second stops at once."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop_event(before)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _settings(args: argparse.Namespace) -> Settings:
    given = {name: getattr(args, name) for name in Settings.model_fields}
    try:
        return Settings.model_validate(
            dict(PRESETS[args.preset]) | {k: v for k, v in given.items() if v is not None}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        flags = [flag_of(str(name)) for name in fault["loc"]]
        raise TrainingError(" ".join([*flags, plain_message(fault)])) from None


def _read(sources: Path, targets: Path, encoding: str | None) -> Pairs:
    return list(zip(*read_parallel_text(sources, targets, encoding), strict=True))


def _split(pairs: Pairs) -> tuple[Pairs, Pairs]:
    if len(pairs) < FEWEST_PAIRS:
        raise TrainingError(
            f"{len(pairs)} pairs are too few to hold any out; give more, or --validation"
        )
    count = min(int(len(pairs) * HELD_OUT_SHARE), MOST_HELD_OUT)
    held = set(random.Random(0).sample(range(len(pairs)), count))
    kept = [pair for row, pair in enumerate(pairs) if row not in held]
    return kept, [pairs[row] for row in sorted(held)]


def _language(flag: str, given: str | None, file: Path) -> str:
    suffixes = [part for part in file.name.lower().split(".")[1:] if part not in NOT_LANGUAGES]
    with suppress(ValueError, IndexError):
        language, dash, script = code_of(given or suffixes[-1]).partition("-")
        if given or (usual_script(canonical(language)) and "-" not in suffixes[-1]):
            return canonical(language) + dash + script
    if given:
        raise TrainingError(f"{flag} should be a language code such as de or zh-Hant")
    raise TrainingError(f"the name {file.name} does not tell its language; give {flag}")
