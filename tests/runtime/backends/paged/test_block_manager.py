from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from attendant.runtime.backends.paged.block_manager import BlockManager

SIZE, BLOCKS = 4, 9
rows = st.integers(0, 3)
actions = st.one_of(
    st.tuples(st.just("write"), rows, st.lists(st.integers(0, 1), min_size=1, max_size=9)),
    st.tuples(st.just("prompt"), rows, st.lists(st.integers(0, 1), min_size=4, max_size=13)),
    st.tuples(st.just("allocate"), rows, st.integers(1, 9)),
    st.tuples(st.just("fork"), rows, rows),
    st.tuples(st.just("free"), rows, st.none()),
)


def hashes(tokens):
    return [bytes(tokens[:end]) for end in range(SIZE, len(tokens) + 1, SIZE)]


class Simulation:
    """A slot holds the whole text up to its token, as a key depends on all of it."""

    def __init__(self):
        self.manager, self.texts = BlockManager(BLOCKS, SIZE), defaultdict(list)
        self.memory = defaultdict(lambda: [None] * SIZE)

    def write(self, row, tokens):
        manager, text = self.manager, self.texts[row]
        before = manager.used
        if not manager.allocate(row, len(text) + len(tokens)):
            assert manager.used == before
            return
        self.copy_blocks()
        for token in tokens:
            text.append(token)
            block, place = divmod(len(text) - 1, SIZE)
            self.memory[manager.tables[row][block]][place] = tuple(text)
        manager.lengths[row] = len(text)
        manager.save(row, hashes(text))

    def prompt(self, row, tokens):
        self.free(row, None)
        self.manager.allocate(row, len(tokens))
        self.texts[row] = tokens[: self.manager.restore(row, hashes(tokens))]
        self.write(row, tokens[len(self.texts[row]) :])

    def allocate(self, row, more):
        self.manager.allocate(row, len(self.texts[row]) + more)

    def fork(self, row, other):
        if row != other:
            self.manager.fork(row, other)
            self.texts[other] = self.texts[row].copy()

    def free(self, row, _):
        self.manager.free(row)
        self.texts[row] = []

    def copy_blocks(self):
        copies = self.manager.take_copies().items()
        self.memory |= {target: self.memory[origin].copy() for target, origin in copies}

    def check_contents(self):
        self.copy_blocks()
        for row, text in self.texts.items():
            slots = [slot for block in self.manager.tables[row] for slot in self.memory[block]]
            assert slots[: len(text)] == [tuple(text[: end + 1]) for end in range(len(text))]


@settings(max_examples=300)
@given(st.lists(actions, max_size=30))
def test_no_block_leaks_is_freed_twice_or_is_written_by_another_row(steps):
    simulation = Simulation()
    for action, row, argument in steps:
        getattr(simulation, action)(row, argument)
        simulation.manager.check_integrity()
    simulation.check_contents()
    for row in range(4):
        simulation.manager.free(row)
    assert simulation.manager.used == 0


def test_a_cached_prefix_is_evicted_last_and_from_its_end():
    simulation, prompt = Simulation(), [1] * 3 * SIZE
    simulation.prompt(0, prompt)
    simulation.free(0, None)
    simulation.write(1, [0] * (BLOCKS - 2) * SIZE)
    assert simulation.manager.restore(0, hashes(prompt)) == 2 * SIZE
