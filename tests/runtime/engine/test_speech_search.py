"""Whisper in the engine, against transformers' `generate`."""

import math

import pytest
import torch
import transformers

from attendant.runtime.backends.cache_sizes import cache_sizes
from attendant.runtime.backends.kv_tensors import layout_of, token_bytes
from attendant.runtime.engine.request import Prompt, Request, SearchOptions, SpeechParams
from attendant.runtime.spectrogram import log_mel
from tests import tiny_media
from tests.decoding import Workers
from tests.media_samples import vowels


def source_of(bundle, seed):
    spectrogram = bundle.manifest.speech.spectrogram
    return log_mel(vowels(1 + seed % 4, seed), spectrogram).reshape(tiny_media.POSITIONS, -1)


def transcribe(bundle, seeds, beams=1, **params):
    start, workers = bundle.manifest.start_tokens, Workers(bundle)
    prompts = [Prompt(source_of(bundle, seed), start, 40 - len(start)) for seed in seeds]
    speech = SpeechParams(speech=bundle.manifest.speech, **params)
    options, outputs = SearchOptions(beams, speech=speech, early_stopping=beams == 1), []
    workers.admission.add(Request(prompts, options, math.inf, outputs.append))
    workers.finish()
    return sorted(outputs, key=lambda output: output.index)


@pytest.mark.parametrize(
    ("beams", "params"), [(1, {}), (3, {}), (1, {"language": "de", "task": "translate"})]
)
def test_it_gives_the_tokens_of_transformers(media, beams, params):
    bundle = media.bundle("whisper")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(media.checkpoint("whisper"))
    for seed, output in enumerate(transcribe(bundle, range(4), beams, **params)):
        features = torch.from_numpy(source_of(bundle, seed)).reshape(1, -1, 80).mT
        _, language, _, *expected = model.generate(
            features,
            num_beams=beams,
            return_timestamps=True,
            force_unique_generate_call=True,
            **{"task": "transcribe"} | params,
        )[0].tolist()
        assert bundle.manifest.speech.languages[output.language] == language
        assert list(output.hypotheses[0].tokens) == expected
        start = torch.tensor([bundle.manifest.start_tokens])
        first = model(features, decoder_input_ids=start).logits[0, 0].softmax(-1)
        assert output.no_speech_prob == pytest.approx(
            first[bundle.manifest.speech.no_speech].item(), 1e-3
        )


def test_in_int8_a_transcript_does_not_depend_on_its_batch(media, form):
    bundle = form(media.bundle("whisper", "int8"))
    together = transcribe(bundle, range(3), beams=2)
    assert [each.hypotheses for each in together] == [
        transcribe(bundle, [seed], beams=2)[0].hypotheses for seed in range(3)
    ]


def test_the_language_before_is_kept_where_the_model_is_unsure(media):
    bundle = media.bundle("whisper")
    for code in tiny_media.LANGUAGES:
        assert transcribe(bundle, [0], likely_language=code)[0].language == code


def test_few_pages_are_kept_for_windows_that_are_done(media):
    bundle = media.bundle("whisper", "int8")
    window = tiny_media.POSITIONS * token_bytes(*layout_of(bundle))
    assert 0 < cache_sizes(bundle, 64, 1024, None).spare_bytes <= 2 * window
