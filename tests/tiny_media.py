"""Tiny random checkpoints of Whisper, DETR, ViViT and ImageGPT."""

import functools

import numpy as np
import tokenizers
import torch
import transformers

from attendant.export.pipeline import export_bundle

WINDOW_S, POSITIONS = 4, 200
LANGUAGES = ("en", "de", "jw")
CONTROLS = ("translate", "transcribe", "startoflm", "startofprev", "nocaptions", "notimestamps")
LABELS = dict(enumerate(["cat", "cup", "dog"]))
SIDE, FRAMES = 8, 4


def _saved(folder, model, *parts):
    """The weights are made larger than a new model's, so that its outputs depend on its input."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "backbone" not in name:
                spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
                weight += torch.randn(weight.shape) * spread
    for part in (model, *parts):
        part.save_pretrained(folder)
    return folder


def save_whisper(folder, multilingual=True):
    names = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    special = [f"<|{name}|>" for name in ("startoftranscript", *LANGUAGES, *CONTROLS)]
    tokenizer = transformers.WhisperTokenizer({name: n for n, name in enumerate(names)}, [])
    tokenizer.add_special_tokens({"additional_special_tokens": special})
    ids, end = tokenizer.get_vocab(), len(names) - 1
    tokens = {"decoder_start_token_id": end + 1, "eos_token_id": end, "pad_token_id": end}
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        vocab_size=len(ids) + POSITIONS + 1,
        d_model=32,
        max_source_positions=POSITIONS,
        max_target_positions=40,
        bos_token_id=end,
        begin_suppress_tokens=None,
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
        **tokens,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    codes = {
        "lang_to_id": {f"<|{code}|>": ids[f"<|{code}|>"] for code in LANGUAGES},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in CONTROLS[:2]},
    }
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        suppress_tokens=[5, *range(end + 1, len(ids) - 1)],
        max_initial_timestamp_index=50,
        max_length=40,
        **tokens,
        **(codes if multilingual else {}),
    )
    extractor = transformers.WhisperFeatureExtractor(chunk_length=WINDOW_S)
    return _saved(folder, model, tokenizer, extractor)


def save_imagegpt(folder):
    config = transformers.ImageGPTConfig(
        vocab_size=65, n_positions=SIDE**2, n_embd=32, n_layer=2, n_head=2
    )
    processor = transformers.ImageGPTImageProcessorPil(
        clusters=np.random.default_rng(0).uniform(-1, 1, (64, 3)).tolist(),
        size={"height": SIDE, "width": SIDE},
    )
    return _saved(folder, transformers.ImageGPTForCausalImageModeling(config), processor)


def save_vivit(folder):
    config = transformers.VivitConfig(
        image_size=32,
        num_frames=FRAMES,
        tubelet_size=[2, 8, 8],
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        id2label=LABELS,
    )
    processor = transformers.VivitImageProcessor(size={"shortest_edge": 36}, crop_size=32)
    return _saved(folder, transformers.VivitForVideoClassification(config), processor)


def save_detr(folder):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=32,
        num_queries=5,
        id2label=LABELS,
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
    )
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 60, "longest_edge": 100})
    return _saved(folder, transformers.DetrForObjectDetection(config), processor)


class Shelf:
    """Each model is saved and exported when a test first asks for it."""

    MODELS = ("whisper", "detr", "vivit", "imagegpt")

    def __init__(self, folder):
        self._folder = folder
        self.checkpoint, self.bundle = map(functools.cache, (self._checkpoint, self._bundle))

    def _checkpoint(self, name):
        torch.manual_seed(0)
        return globals()[f"save_{name}"](self._folder / name)

    def _bundle(self, name, precision="fp32", device="cpu"):
        source, out = str(self.checkpoint(name)), self._folder / f"{name}-{precision}"
        return export_bundle(source, out, precision=precision, device=device).bundle
