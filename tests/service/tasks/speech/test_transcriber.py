"""What the task does with the model's faults, on an engine that answers from a script."""

import asyncio
import math
import re
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from attendant.core.concurrency import ConcurrencyLimit
from attendant.runtime.engine.request import Hypothesis, SpeechOutput
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.model import LoadedModel
from attendant.service.tasks.speech.request import SpeechOptions, SpeechRequest
from attendant.service.tasks.speech.segments import find_loop
from attendant.service.tasks.speech.transcriber import Transcriber
from tests.media_samples import RATE, noise, vowels

LOOP = "<0> Go" + " on and" * 6
WORDS = " As many words as a few seconds of speech have."


@pytest.fixture
def transcribe(media):
    """Each answer is a text with times in angle brackets, in which `$` is the end token."""
    bundle = media.bundle("whisper")
    speech, vocabulary = bundle.manifest.speech, Vocabulary(bundle)
    longer = speech.spectrogram.model_copy(update={"samples": 20 * RATE})  # 0.1 s a position.
    update = {"speech": speech.model_copy(update={"spectrogram": longer})}
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update=update))

    def tokens_of(part):
        if part.startswith("<"):
            return [speech.first_timestamp + round(float(part[1:-1]) * 10)]
        return [bundle.manifest.end_token] if part == "$" else vocabulary.encode_plain(part)

    def transcribe(samples, *answers, log_prob=-0.2, no_speech_prob=0.0):
        script, temperatures = list(answers), []

        async def get():
            text = script.pop(0)
            tokens = [t for part in re.split(r"(<.*?>|\$)", text) for t in tokens_of(part)]
            best = Hypothesis(tuple(tokens), 0, text.endswith("$"), (), [log_prob * len(tokens)])
            return SpeechOutput(0, [best], language="en", no_speech_prob=no_speech_prob)

        @contextmanager
        def submit(prompts, options, deadline):
            temperatures.append(options.speech.temperature)
            yield SimpleNamespace(get=get)

        async def run():
            engine = SimpleNamespace(submit=submit, context=448, queue=ConcurrencyLimit(1, ""))
            task = Transcriber(LoadedModel("whisper", None, bundle, engine, None))
            request = SpeechRequest(
                samples=samples, offset=100 * RATE, options=SpeechOptions(), deadline=math.inf
            )
            return await anext(task.run(request))

        found = asyncio.run(run())
        assert not script
        segments = [
            (round(s.start - 100, 1), round(s.end - 100, 1), s.text) for s in found.segments
        ]
        return segments, [warning.code for warning in found.warnings], temperatures

    return transcribe


def test_silence_does_not_reach_the_model(transcribe):
    assert transcribe(noise(9)) == ([], [], [])


def test_times_count_from_the_start_of_the_file_after_a_silence_too(transcribe):
    ((start, end, _),), *_ = transcribe(np.hstack([noise(9), vowels(2)]), "<0> Hi.<9>$")
    assert (8.6 < start < 9.2, end) == (True, 11)


def test_a_loop_is_sampled_again(transcribe):
    found = transcribe(vowels(3), LOOP, LOOP, "<0> Go on.<3>$")
    assert found == ([(0, 3, " Go on.")], [], [0, 0.2, 0.4])


def test_a_short_segment_that_comes_again_and_again_is_a_loop(transcribe):
    loop = "".join(f"<{second}> nd<{second + 1}>" for second in range(4)) + "$"
    assert transcribe(vowels(4), *[loop] * 5, no_speech_prob=0.4)[:2] == ([], [])


def test_an_endless_loop_is_cut_with_a_warning(transcribe):
    assert transcribe(vowels(3), *[LOOP] * 5)[:2] == ([(0, 3, " Go on and")], ["repetition"])


def test_a_repetition_that_ends_is_kept_whole(transcribe):
    segments, warnings, _ = transcribe(vowels(3), *[LOOP + "<3>$"] * 5)
    assert (segments[0][2], warnings) == (LOOP[3:], ["repetition"])


@pytest.mark.parametrize("ending", ["<4><4>$", "<4>$", "<4><4> Cut by the limit"])
def test_sound_after_the_last_timestamp_is_decoded_again(transcribe, ending):
    segments, warnings, _ = transcribe(vowels(9), f"<0>{WORDS}{ending}", f"<0>{WORDS}<5>$")
    assert (segments, warnings) == ([(0, 4, WORDS), (4, 9, WORDS)], [])


def test_speech_that_a_segment_passes_over_is_decoded_in_two_parts(transcribe):
    rest = f"<0>{WORDS}<19>$"
    segments, *_ = transcribe(vowels(18), f"<0>{WORDS}<3><3> So.<18>$", rest, rest)
    (_, first, _), (second, cut, _), (third, end, _) = segments
    assert (first, second, 8 <= cut <= 13, third, end) == (3, 3, True, cut, 18)


def test_what_the_model_takes_for_no_speech_gives_no_text(transcribe):
    said = "<0> Thank you.<2>$"
    assert transcribe(vowels(2), said, log_prob=-1.5, no_speech_prob=0.7)[:2] == ([], [])
    assert transcribe(np.hstack([noise(1), noise(1, 900)]), said, no_speech_prob=0.4)[0] == []
    assert transcribe(vowels(2), said, no_speech_prob=0.7)[0] == [(0, 2, " Thank you.")]
    assert transcribe(vowels(2), said, log_prob=-1.5)[1] == ["low_confidence"]


def test_a_loop_is_a_phrase_that_comes_again_and_again():
    assert find_loop([9, 8, *[1, 2, 3] * 7], 20) == 5
    assert find_loop([7] * 20, 20) == 1
    assert [find_loop(each, 20) for each in ([7] * 19, [*range(30)] * 3, [])] == [None] * 3
