"""`PairModel` as the attention task calls it."""

from types import SimpleNamespace

from attendant.service.tasks.translation.prompts import PairModel


class Planner(PairModel):
    def exactly(self, text: str) -> SimpleNamespace:
        return SimpleNamespace(prompt=self.encode(text))
