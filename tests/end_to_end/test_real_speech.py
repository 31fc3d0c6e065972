"""The real whisper-tiny, through OpenAI's client. Its speech is synthesised, by Flite."""

import numpy as np
import openai
import pytest
import srt
import transformers

from attendant.service.config.schema import DEFAULT_SOURCES
from tests.api import serving
from tests.media_samples import RATE, audio_file, noise, spoken

SOURCE = "openai/whisper-tiny"
FIRST, SECOND = "The house is very small.", "We will meet at the station tomorrow morning."


def serve(**models):
    with serving(models) as http:
        yield openai.OpenAI(base_url="http://localhost/v1", api_key="none", http_client=http).audio


@pytest.fixture(scope="module")
def audio(home):
    yield from serve(whisper={"source": SOURCE}, t5={"source": DEFAULT_SOURCES["t5-small"]})


@pytest.fixture(scope="module")
def exact(home):
    yield from serve(whisper={"source": SOURCE, "precision": "fp32"})


@pytest.fixture(scope="module")
def talk():
    """Two sentences, of which the second starts at 50 s."""
    first = spoken(FIRST)
    return audio_file(np.hstack([first, noise(50 - len(first) / RATE), spoken(SECOND)]), "mp3")


def test_each_word_has_its_time_after_a_long_pause(audio, talk):
    found = audio.transcriptions.create(
        model="whisper-1",
        file=talk,
        response_format="verbose_json",
        timestamp_granularities=["word"],
    )
    assert (found.text, found.language, found.warnings) == (f"{FIRST} {SECOND}", "english", [])
    assert [each.word for each in found.words] == found.text.split()
    assert found.words[4].end < 2.5
    assert 50 <= found.words[5].start < 50.4 < found.words[-1].start < found.duration


def test_one_call_makes_subtitles_in_another_language(audio, talk):
    made = audio.transcriptions.create(
        model="whisper", file=talk, response_format="srt", extra_body={"target": "de"}
    )
    first, second = srt.parse(made)
    assert (first.content, "treffen" in second.content) == ("Das Haus ist sehr klein.", True)
    assert second.start.total_seconds() == pytest.approx(50, abs=0.5)


def test_a_stream_has_the_prompts_spelling(audio):
    events = audio.transcriptions.create(
        model="whisper",
        file=audio_file(spoken("Please call Catherine.")),
        prompt="Kathryn is here. Ask Kathryn.",
        stream=True,
    )
    assert [getattr(each, "delta", None) or each.text for each in events] == [
        "Please call Kathryn."
    ] * 2


def test_noise_gives_no_text(audio):
    bursts = np.hstack([noise(1, 700), noise(1)] * 2)
    assert audio.transcriptions.create(model="whisper", file=audio_file(bursts)).text == ""


@pytest.mark.thorough
@pytest.mark.parametrize("beams", [1, 5])
def test_in_fp32_it_gives_the_tokens_of_transformers(exact, beams):
    sound = spoken(f"{FIRST} {SECOND} Do not forget your tickets, or the 3 umbrellas.")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(SOURCE)
    features = transformers.AutoProcessor.from_pretrained(SOURCE)(
        sound / 2**15, return_tensors="pt"
    )
    (tokens,) = model.generate(**features, num_beams=beams, return_timestamps=True).tolist()
    found = exact.transcriptions.create(
        model="whisper",
        file=audio_file(sound),
        response_format="verbose_json",
        extra_body={"beam_size": beams},
    )
    expected = [token for token in tokens if token < model.config.eos_token_id]
    assert [token for each in found.segments for token in each.tokens] == expected
