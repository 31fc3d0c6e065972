"""The export of a model that reads and writes text."""

from pathlib import Path

from attendant.core.errors import ExportError
from attendant.export.lowering.quantization import calibration_text
from attendant.export.modalities.base import Samples
from attendant.export.reference import ReferenceModel
from attendant.models.families.blueprint import Blueprint
from attendant.runtime.bundle.files import TARGET_TOKENIZER, TOKENIZER
from attendant.runtime.bundle.generation_config import (
    describe_settings,
    generation_config,
    not_followed,
)
from attendant.runtime.bundle.transformer import Bundle, Manifest
from attendant.runtime.chat_template import ChatTemplate
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary

CALIBRATION_LINES = 4
CALIBRATION_TOKENS = 24
SAMPLES = (
    ("Thank you.", "Vielen Dank."),
    ("The café opens at 7:30, doesn't it?", "Das Café öffnet um 7:30 Uhr, nicht wahr?"),
    (
        "Two  trains left the station (both late).",
        "Zwei Züge verließen den Bahnhof (beide zu spät).",
    ),
    (
        "After a long and wet winter, the farmers in the valley hope for a dry spring. " * 8,
        "Nach einem langen und nassen Winter hoffen die Bauern im Tal auf ein trockenes Frühjahr.",
    ),
)
CONVERSATION = (
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": " How can I help?\n"},
    {"role": "user", "content": 'What does <b>"café"</b> mean?'},
)


class TextModality:
    def __init__(self, blueprint: Blueprint, checkpoint: Path, scratch: Path) -> None:
        self._blueprint, self.reference = blueprint, ReferenceModel(checkpoint, scratch)

    def describe(self, manifest: Manifest, folder: Path) -> tuple[Manifest, list[str]]:
        reference, blueprint = self.reference, self._blueprint
        (folder / TOKENIZER).write_text(reference.tokenizer_json(), encoding="utf-8")
        if target_tokenizer := reference.target_tokenizer_json():
            (folder / TARGET_TOKENIZER).write_text(target_tokenizer, encoding="utf-8")
        is_decoder, ends = manifest.kind == "decoder", reference.end_tokens(blueprint.end_token)
        generation, ignored = generation_config(
            reference.generation_settings,
            manifest.shape.vocabulary,
            frozenset(ends),
            is_decoder=is_decoder,
        )
        described = {
            "start_tokens": reference.start_tokens(
                blueprint.start_tokens, generation.forced_bos_token_id
            ),
            "end_token": ends[0],
            "other_end_tokens": tuple(ends[1:]),
            "unknown_token": reference.unknown_token,
            "target_tokenizer": bool(target_tokenizer),
            "prompts": dict(blueprint.prompts),
            "languages": reference.languages(),
            "banned_tokens": reference.banned_tokens(),
            "generation": generation,
            "chat": reference.chat() if is_decoder else None,
        }
        stated = describe_settings(generation.stated)
        notes = [f"Completions and chats follow its generation settings: {stated}."] * bool(stated)
        notes += [not_followed(manifest.source, ignored)] * bool(ignored)
        return manifest.model_copy(update=described), notes

    def calibration_tokens(self) -> list[int]:
        return self.reference.encode(calibration_text())

    def calibration(self, manifest: Manifest) -> Samples:
        encode, longest = self.reference.encode, manifest.shape.max_target_tokens
        if manifest.kind == "decoder" and manifest.precision == "int4":
            return [], [self.calibration_tokens()[:longest]]
        lines = sorted(calibration_text().splitlines(), key=len)[-CALIBRATION_LINES:]
        sources = [encode(line) for line in lines]
        targets = [[*manifest.start_tokens, *encode(line, target=True)] for line in lines]
        size = min(CALIBRATION_TOKENS, longest, *map(len, sources + targets))
        sources = [[*ids[: size - 1], ids[-1]] for ids in sources if manifest.kind != "decoder"]
        return sources, [ids[:size] for ids in targets]

    def checked_samples(self, bundle: Bundle) -> Samples:
        manifest, reference = bundle.manifest, self.reference
        tokenizer, vocabulary = Tokenizer(bundle), Vocabulary(bundle)
        chat = manifest.chat
        if chat and ChatTemplate(chat).render(CONVERSATION) != reference.render(CONVERSATION):
            raise ExportError("the bundle's chat template disagrees with the original")
        by_target = manifest.languages.target_prompts if manifest.languages else {}
        prompt = manifest.prompts.get("en-de") or next(iter(by_target.values()), "")
        sources, targets = [], []
        for source, target in SAMPLES:
            if manifest.kind == "decoder":
                source, target = "", f"{source} {target}"
            read = _checked_tokens(prompt + source, tokenizer, reference, target=False)
            written = _checked_tokens(target, tokenizer.target, reference, target=True)
            for ids in [written] if manifest.target_tokenizer else [read, written]:
                _check_text(ids, tokenizer, vocabulary, reference)
            source_ids = reference.encode(prompt + source)
            target_ids = reference.encode(target, target=True)
            sources.append(source_ids[: manifest.shape.max_source_tokens])
            targets.append(
                [*manifest.start_tokens, *target_ids][: manifest.shape.max_target_tokens]
            )
        return sources, targets


def _checked_tokens(
    text: str, tokenizer: Tokenizer, reference: ReferenceModel, *, target: bool
) -> list[int]:
    comparable = reference.comparable(text, target=target)
    if tokenizer.encode(comparable).ids != (ids := reference.encode(comparable, target=target)):
        raise _disagreement(text)
    return ids


def _check_text(
    ids: list[int], tokenizer: Tokenizer, vocabulary: Vocabulary, reference: ReferenceModel
) -> None:
    spelled = b"".join(map(vocabulary.text_of, ids)).decode(errors="replace")
    decoded = {tokenizer.decode(ids), spelled.removeprefix(" " * vocabulary.opens_with_space)}
    if decoded != {text := reference.decode(ids)}:
        raise _disagreement(text)


def _disagreement(text: str) -> ExportError:
    return ExportError(f"the bundle's tokenizer disagrees with the original on {text[:40]!r}")
