import numpy as np

from attendant.service.tasks.speech.words import group_words, token_starts


def test_each_token_starts_where_its_attention_does():
    owners = np.repeat(np.arange(4), [10, 25, 8, 17])
    noise = np.random.default_rng(0).uniform(0, 0.3, (4, 3, 80))
    attention = noise + np.pad(owners == np.arange(4)[:, None], [(0, 0), (0, 20)])[:, None]
    assert token_starts(list(attention), 60).tolist() == [0, 10, 35, 43]


def test_words_keep_their_punctuation_but_not_its_time():
    found = group_words([b" Caf", b"\xc3", b"\xa9", b",", b" ok"], [0, 1, 2, 3, 4, 5])
    assert [(each.word, each.start, each.end) for each in found] == [("Café,", 0, 3), ("ok", 4, 5)]


def test_without_spaces_each_character_is_a_word():
    data = "你好。".encode()
    found = group_words([data[:2], data[2:3], data[3:6], data[6:]], [0, 1, 2, 3, 4])
    assert [each.word for each in found] == ["你", "好。"]
