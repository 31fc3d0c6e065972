"""A training run, from pairs of sentences to a checkpoint."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from attendant.core.errors import TrainingError
from attendant.core.warnings import Warnings
from attendant.models.training.translation.checkpoint import CheckpointWriter, Trained
from attendant.models.training.translation.corpus import Corpus, Pair, Rows, fingerprint
from attendant.models.training.translation.greedy import translate
from attendant.models.training.translation.journal import Journal, Plan
from attendant.models.training.translation.learner import Learner
from attendant.models.training.translation.settings import Settings
from attendant.models.training.translation.vocabulary import learn_vocabulary

Score = Callable[[Sequence[str], Sequence[str]], float]
"""BLEU, of translations against their references."""


@dataclass(frozen=True)
class Progress:
    step: int
    loss: float
    """The mean since the last checkpoint."""
    bleu: float | None
    """At a checkpoint."""


@dataclass(frozen=True)
class Outcome:
    bleu: float
    averaged: int
    """How many checkpoints are in it: 1 if the last alone scored better than their average."""


class Run:
    """Resumes the run in `out`, if there is one. `out` can be served from its first checkpoint."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        validation: Sequence[Pair],
        languages: Trained,
        settings: Settings,
        out: Path,
        score: Score,
    ) -> None:
        self._settings, self._out, self._score = settings, out, score
        self._journal, self.warnings = Journal(out), Warnings()
        plan = Plan(settings=settings, languages=languages, text=fingerprint(pairs))
        earlier = self._journal.resume(plan)
        self._tokenizer = (
            earlier[0] if earlier else learn_vocabulary(chain(*pairs), settings.vocabulary)
        )
        self._corpus = Corpus.of(self._tokenizer, pairs)
        self.rows = self._usable(self._corpus, "training")
        held_out = self._usable(Corpus.of(self._tokenizer, validation), "validation")
        self._validation = self._unseen([validation[row] for row in held_out], pairs)
        self._writer = CheckpointWriter(settings, self._tokenizer, languages)
        self.learner = Learner(self._writer.blueprint.config, settings)
        if earlier:
            self.learner.restore(earlier[1])
            if self.learner.steps > settings.steps:
                raise TrainingError(f"{out} is past that already, at step {self.learner.steps:,}")
        else:
            self._journal.begin(plan, self._tokenizer)

    def steps(self) -> Iterator[Progress]:
        """Take the steps that are left. Between any two, the caller may `save` and stop."""
        settings, learner, losses = self._settings, self.learner, []
        batches = self._corpus.batches(self.rows, settings.batch_tokens, settings.seed)
        for batch in islice(batches, learner.steps, settings.steps):
            losses.append(learner.step(self._corpus, batch))
            if not math.isfinite(losses[-1]):
                raise TrainingError(
                    f"the training diverged at step {learner.steps:,}; "
                    "lower the learning rate, or lengthen the warm-up"
                )
            loss, bleu = statistics.fmean(losses), None
            if learner.steps % settings.checkpoint_steps == 0 or learner.steps == settings.steps:
                self._journal.keep(learner.steps, learner.model.state_dict(), settings.average)
                self.save()
                losses, bleu = [], self._validate()
            yield Progress(learner.steps, loss, bleu)

    def save(self) -> None:
        self._journal.save(self.learner.state())
        self._writer.write(self.learner.model.state_dict(), self._out)

    def finish(self) -> Outcome:
        """Write the average of the last checkpoints, unless the last alone scores better."""
        model, most = self.learner.model, self._settings.average
        last = Outcome(self._validate(), 1)
        self._writer.write(model.state_dict(), self._out)
        if (count := len(self._journal.kept()[-most:])) < 2:
            return last
        model.load_state_dict(self._journal.average(most))
        if (bleu := self._validate()) < last.bleu:
            return last
        self._writer.write(model.state_dict(), self._out)
        return Outcome(bleu, count)

    def _validate(self) -> float:
        sources, references = zip(*self._validation, strict=True)
        return self._score(translate(self.learner.model, self._tokenizer, sources), references)

    def _unseen(self, validation: list[Pair], pairs: Sequence[Pair]) -> list[Pair]:
        """Corpora repeat themselves, and a pair that was learnt by heart would inflate BLEU."""
        seen = set(validation).intersection(pairs)
        unseen = [pair for pair in validation if pair not in seen]
        if seen:
            count = len(validation) - len(unseen)
            fate = "they are not scored" if unseen else "so BLEU says nothing of new text"
            message = f"{count:,} of the {len(validation):,} pairs for validation are trained on"
            self.warnings.add("pairs_seen", f"{message}; {fate}")
        return unseen or validation

    def _usable(self, corpus: Corpus, use: str) -> Rows:
        most = self._settings.max_tokens
        is_empty = np.minimum(corpus.sources.lengths, corpus.targets.lengths) == 1
        is_long = ~is_empty & (corpus.lengths > most)
        faults = {"have an empty side": is_empty, f"are longer than {most} tokens": is_long}
        counted = [f"{mask.sum():,} {fault}" for fault, mask in faults.items() if mask.any()]
        rows = np.flatnonzero(~is_empty & ~is_long)
        if not len(rows):
            raise TrainingError(f"no pair is left for {use}: {' and '.join(counted)}")
        if counted:
            message = f"of the pairs for {use}, {' and '.join(counted)}; they are left out"
            self.warnings.add("pairs_left_out", message)
        return rows
