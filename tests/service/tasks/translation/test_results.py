from attendant.core.warnings import ResultWarning
from attendant.service.tasks.translation.results import (
    WARNINGS_PER_CODE,
    Collector,
    TranslationChunk,
)


def test_alternatives_join_by_rank_without_repeats():
    collector = Collector()
    collector.add(TranslationChunk(0, ["A.", "B.", "A."]))
    collector.add(TranslationChunk(0, [" C.", " D.", " C."]))
    assert collector.texts[0].versions() == ["A. C.", "B. D."]


def test_many_warnings_are_counted_rather_than_dropped():
    collector = Collector()
    for number in range(WARNINGS_PER_CODE + 7):
        collector.add(
            TranslationChunk(0, ["x"], [ResultWarning("length_limit", f"sentence {number}")])
        )
    *listed, rest = collector.texts[0].warnings()
    assert len(listed) == WARNINGS_PER_CODE
    assert "7 more" in rest.message
