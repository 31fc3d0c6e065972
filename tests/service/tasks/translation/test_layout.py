import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.service.tasks.translation.layout import find_layout
from attendant.service.tasks.translation.spans import ProtectedText, SpanKind

SIGNS = str.maketrans(
    {SpanKind.BOUNDARY.value: "|", SpanKind.LINE_BREAK.value: "~", SpanKind.VOID.value: "°"}
)


def shown(text):
    """With | for what is kept before a line's words, and ~ for a line's end inside a sentence."""
    return ProtectedText(text).replace(find_layout(text)).text.translate(SIGNS)


@pytest.mark.parametrize(
    "prefix",
    [
        "[00:01:00.000 --> 00:01:04.000]  ",
        "[00:00.000 --> 00:04.000] ",
        "[0.00s -> 4.50s] ",
        "[00:00.000 --> 00:04.000] [SPEAKER_01]: ",
        "00:01:00,000 --> 00:01:04,000 ",
        "[00:01] ",
        "(1:02:03) ",
        "[00:12.00][01:45.10]",
        "00:01 - ",
        "00:01:02 Bill: ",
        "00:01:02 Dr. Rose van Dam: ",
        "[00:01:02] Speaker 1: ",
        "Mark Rose (00:01): ",
        "Mark [00:01:02]: ",
        "[12:01] <bill> ",
        "12/03/2024, 10:15 - Rose: ",
        "[3/12/24, 10:15:02\u202fAM] Rose: ",
        "2024-03-01 12:00:00,123 INFO [main] app.db.pool: ",
        "2024-03-01T12:00:00Z | ERROR | ",
        "Mar  1 12:00:00 gate sshd[123]: ",
        "[    1.250000] ",
        "[ERROR] ",
        "INFO:root:",
        "\x1b[2m12:00:01\x1b[0m \x1b[32mINFO\x1b[0m ",
        "[00:00.000\xa0--> 00:04.000]\xa0",
        "2024-03-01 12:00:00,123 - shop - WARNING - ",
        "I0301 12:00:00.123456   1 main.go:42] ",
    ],
)
@pytest.mark.parametrize("count", [1, 3])
def test_a_timed_line_keeps_its_prefix_and_its_end(prefix, count):
    words = "Good morning and welcome to the show"
    assert shown(f"{prefix}{words}\n" * count + "\n") == f"|{words}\n" * count + "\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "0:03 welcome to the show\n0:07 we have a guest",
            "|welcome to the show\n|we have a guest",
        ),
        ("Rose Hill  0:03\nGood morning.", "|\nGood morning."),
        ("[ar:The Doors]\n[00:01.00]<00:01.00>Go <00:01.50>home", "|\n|°Go °home"),
        ("We agreed [00:01:02] to wait.", "We agreed ° to wait."),
        ("9:00 Breakfast: coffee\n9:30 Talks", "|Breakfast: coffee\n|Talks"),
        ("9:00 Bill: hi\n9:01 Bill: bye", "|hi\n|bye"),
        ("[00:01:02] Warning: hot", "|Warning: hot"),
        ("- 00:10 First\n- 00:20 Second", "||First\n||Second"),
    ],
)
def test_only_times_and_names_are_kept(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "10:30 is too late.",
        "10:30 AM is too late.",
        "00:01:02 is the record.",
        "10:30 Monday works for me.",
        "Lunch (12:30) is free.",
        "[1] Smith wrote this.",
    ],
)
def test_a_time_in_a_sentence_is_left_to_the_model(text):
    assert shown(text) == text


def test_a_sentence_runs_over_up_to_three_of_whispers_lines():
    words = ["We came", "and saw", "and won", "and left.", "then slept", "Next"]
    text = "\n".join(f"[00:0{n}.000 --> 00:0{n + 1}.000]  {w}" for n, w in enumerate(words))
    assert shown(text) == "|We came~and saw~and won\n|and left.\n|then slept\n|Next"


def test_each_speaker_keeps_a_line():
    text = "Ann: I think that we should leave at once\nBob: and I think that we should stay here."
    assert shown(text) == text


def test_a_wrapped_line_may_begin_with_a_time():
    text = textwrap.fill("We have agreed that all of us will meet at 10:30 in the hall.", 42)
    assert "\n10:30" in text
    assert shown(text) == text.replace("\n", "~")


BITS = [
    "[00:01.000 --> 00:02.000] ",
    "[00:01]",
    "0:03 ",
    "Ann: ",
    "- ",
    "> ",
    "INFO ",
    "\n",
    "\r\n",
]


@given(st.lists(st.sampled_from([*BITS, " ", "go on " * 6, "End."]), max_size=20).map("".join))
def test_the_layout_loses_nothing(text):
    assert ProtectedText(text).replace(find_layout(text)).written() == text
