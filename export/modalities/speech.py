"""The export of a model that writes down speech."""

from pathlib import Path
from typing import Any

import numpy as np
import transformers
from pydantic import BaseModel, NonNegativeInt, ValidationError

from attendant.core.errors import CheckpointError, ExportError, bad_config
from attendant.export.lowering.quantization import calibration_text
from attendant.export.modalities.base import Samples
from attendant.export.modalities.text import CALIBRATION_TOKENS, SAMPLES
from attendant.export.reference import ReferenceWeights, load_tokenizer, loading, unpadded
from attendant.models.families.blueprint import Blueprint
from attendant.runtime.backends.base import EncoderInput
from attendant.runtime.bundle.files import TOKENIZER
from attendant.runtime.bundle.generation_config import read_settings
from attendant.runtime.bundle.media import Spectrogram, Speech
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.spectrogram import FULL_SCALE, log_mel
from attendant.runtime.spectrogram import Samples as Sound

ENGLISH_ONLY_VOCABULARY = 51864
SPECTROGRAM_TOLERANCE = 1e-3
SYLLABLE_S = 0.2


class SpeechSettings(BaseModel):
    """The keys of `generation_config.json` that matter. A fine-tuned checkpoint may lack them."""

    is_multilingual: bool | None = None
    suppress_tokens: tuple[NonNegativeInt, ...] = ()
    max_initial_timestamp_index: NonNegativeInt = 50
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()


class SpeechModality:
    def __init__(self, blueprint: Blueprint, checkpoint: Path, scratch: Path) -> None:
        self._config, self._checkpoint = blueprint.config, checkpoint
        self.reference = ReferenceWeights(checkpoint, scratch)
        self._tokenizer = load_tokenizer(checkpoint)
        with loading(checkpoint):
            self._extractor: Any = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint)

    def describe(self, manifest: Manifest, folder: Path) -> tuple[Manifest, list[str]]:
        definition = unpadded(self._tokenizer.backend_tokenizer).to_str()
        (folder / TOKENIZER).write_text(definition, encoding="utf-8")
        try:
            settings = SpeechSettings.model_validate(read_settings(self._checkpoint))
        except ValidationError as error:
            raise bad_config(self._checkpoint / "generation_config.json", error) from None
        return manifest.model_copy(update={"speech": self._speech(settings, manifest)}), []

    def calibration_tokens(self) -> list[int]:
        return self._encode(calibration_text())

    def calibration(self, manifest: Manifest) -> Samples:
        target = self._target(manifest, calibration_text())[:CALIBRATION_TOKENS]
        return [self._checked_source(manifest, share=0.8, seed=0)], [target]

    def checked_samples(self, bundle: Bundle) -> Samples:
        manifest = bundle.manifest
        sources = [self._checked_source(manifest, share, seed=1) for share in (0.2, 1)]
        return sources, [self._target(manifest, text) for text, _ in SAMPLES[1:3]]

    def _speech(self, settings: SpeechSettings, manifest: Manifest) -> Speech:
        """The tokens of the languages lie between the start token and those of the two tasks."""
        ids, extractor, shape = self._tokenizer.get_vocab(), self._extractor, manifest.shape
        try:
            tasks = {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")}
            previous, no_timestamps = ids["<|startofprev|>"], ids["<|notimestamps|>"]
        except KeyError as lacking:
            raise CheckpointError(f"the tokenizer lacks the token {lacking.args[0]}") from None
        between = range(manifest.start_tokens[0] + 1, min(tasks.values()))
        languages = {self._tokenizer.convert_ids_to_tokens(each)[2:-2]: each for each in between}
        if settings.is_multilingual is False or shape.vocabulary == ENGLISH_ONLY_VOCABULARY:
            languages, tasks = {}, {}
        every_head = np.ndindex(shape.layers, shape.heads)
        # A distilled checkpoint may list the heads of its teacher.
        heads = [each for each in every_head if each in settings.alignment_heads]
        suppressed = {*settings.suppress_tokens, no_timestamps}
        return Speech(
            spectrogram=Spectrogram(
                rate=extractor.sampling_rate,
                bins=extractor.feature_size,
                fft_size=extractor.n_fft,
                hop=extractor.hop_length,
                samples=extractor.n_samples,
            ),
            languages=languages,
            tasks=tasks,
            previous_text=previous,
            no_speech=no_timestamps - 1,
            first_timestamp=no_timestamps + 1,
            max_first_timestamp=settings.max_initial_timestamp_index,
            suppressed=tuple(sorted(each for each in suppressed if each < shape.vocabulary)),
            alignment_heads=tuple(heads or ((shape.layers - 1, n) for n in range(shape.heads))),
        )

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer(f" {text}", add_special_tokens=False).input_ids)

    def _target(self, manifest: Manifest, text: str) -> list[int]:
        speech = manifest.speech
        assert speech is not None
        header = [*speech.languages.values()][:1] + [*speech.tasks.values()][:1]
        tokens = [*manifest.start_tokens, *header, speech.first_timestamp, *self._encode(text)]
        return tokens[: manifest.shape.max_target_tokens]

    def _checked_source(self, manifest: Manifest, share: float, seed: int) -> EncoderInput:
        """The spectrogram of a sound that fills this share of the encoder's input."""
        assert manifest.speech is not None
        settings, shape = manifest.speech.spectrogram, manifest.shape
        sound = babble(int(settings.samples * share), settings.rate, seed)
        ours = log_mel(sound, settings)
        theirs = self._extractor(sound / FULL_SCALE, sampling_rate=settings.rate).input_features[0]
        if ours.size != shape.max_source_tokens * (shape.source_features or 0):
            raise CheckpointError("preprocessor_config.json and config.json disagree on the input")
        if not np.abs(ours - theirs.T).max() <= SPECTROGRAM_TOLERANCE:
            raise ExportError("the bundle's spectrogram disagrees with the original")
        return ours.reshape(shape.max_source_tokens, -1)


def babble(length: int, rate: int, seed: int) -> Sound:
    """Random vowels: the harmonics of a gliding pitch, under three formants that move."""
    chance, times = np.random.default_rng(seed), np.arange(length) / rate
    syllables = np.arange(0, times[-1] + SYLLABLE_S, SYLLABLE_S)

    def wandering(low: float, high: float) -> Any:
        return np.interp(times, syllables, chance.uniform(low, high, len(syllables)))

    pitch, formants = wandering(100, 160), [wandering(f, 2 * f) for f in (350, 1000, 1700)]
    phase, sound = 2 * np.pi * pitch.cumsum() / rate, np.zeros(length)
    for harmonic in range(1, 24):
        gain = sum(1 / (1 + ((harmonic * pitch - each) / 90) ** 2) for each in formants)
        sound += gain / harmonic * np.sin(harmonic * phase)
    sound = sound * wandering(-0.3, 1).clip(min=0) + chance.normal(0, 0.002, length)
    return np.asarray(sound / np.abs(sound).max() * FULL_SCALE / 2, np.int16)
