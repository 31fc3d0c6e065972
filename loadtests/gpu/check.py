"""Check decoders of real sizes against transformers on a GPU, and time them beside it.

Their weights are random. The engine runs in this process, without HTTP. A wrong result fails the
check. Speeds are only printed, with their goals.
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tokenizers
import torch
import transformers

from attendant.core.metrics import EngineMetrics, Metrics
from attendant.export.pipeline import export_bundle
from attendant.runtime.bundle.files import Device, Precision
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.pool import EngineOptions
from attendant.runtime.engine.request import (
    Prompt,
    SampledToken,
    SamplerOutput,
    SamplingParams,
    SearchOptions,
)

SIZES = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)
MODELS: dict[str, tuple[str, tuple[int, ...], Precision | None]] = {
    "tiny": ("llama", (512, 64, 128, 2, 4, 2, 16), None),
    "smollm2-135m": ("llama", (49152, 576, 1536, 30, 9, 3, 64), None),
    "smollm2-135m-int4": ("llama", (49152, 576, 1536, 30, 9, 3, 64), "int4"),
    "qwen3-0.6b": ("qwen3", (151936, 1024, 3072, 28, 16, 8, 128), None),
    "gemma3-270m": ("gemma3_text", (262144, 640, 2048, 18, 4, 1, 256), None),
    "llama-1b": ("llama", (128256, 2048, 8192, 16, 32, 8, 64), None),
}
CONTEXT, WINDOW = 4096, 512
CHECKED_LENGTHS = (1, 37, 300, 700)
PROMPT_TOKENS, MANY = 128, 64
TOLERANCE = {None: 0.15, "int4": 0.6}
"""The most error in a log-probability, relative to the spread of the logits."""
GREEDY = SamplingParams(temperature=0, ignore_eos=True)
SAMPLED = SamplingParams(top_k=40, top_p=0.9, ignore_eos=True)

Tokens = Sequence[int]


def save_checkpoint(folder: Path, family: str, sizes: Sequence[int]) -> None:
    settings = dict(zip(SIZES, sizes, strict=True))
    if family == "gemma3_text":
        settings["sliding_window"] = WINDOW
    config = transformers.AutoConfig.for_model(
        family, max_position_embeddings=CONTEXT, tie_word_embeddings=True, **settings
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    pieces = ["<end>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({p: n for n, p in enumerate(pieces)}, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<end>"
    ).save_pretrained(folder)


def random_prompts(lengths: Sequence[int]) -> list[Tokens]:
    return [torch.randint(1, 256, (length,)).tolist() for length in lengths]


def generate(
    engine: Engine, prompts: Sequence[Tokens], count: int, sampling: SamplingParams
) -> list[list[SampledToken]]:
    """Each prompt is a request of its own, and all come at once."""

    async def reply(prompt: Tokens) -> list[SampledToken]:
        tokens: list[SampledToken] = []
        with engine.submit(
            [Prompt((), tuple(prompt), count)], SearchOptions(sampling=sampling)
        ) as outputs:
            while len(tokens) < count:
                output = await outputs.get()
                assert isinstance(output, SamplerOutput)
                tokens += output.tokens
        return tokens

    async def every() -> list[list[SampledToken]]:
        return await asyncio.gather(*map(reply, prompts))

    return asyncio.run(every())


@torch.inference_mode()
def worst_error(engine: Engine, reference: Any) -> float:
    """How far greedy tokens are from the best, and sampled tokens' scores from the true ones.

    The second round finds its prompts in the prefix cache.
    """
    prompts, errors = random_prompts(CHECKED_LENGTHS), []
    for sampling in (GREEDY, replace(SAMPLED, log_probs=0)):
        for prompt, reply in zip(prompts, generate(engine, prompts, 24, sampling), strict=True):
            ids = torch.tensor([*prompt, *(token.id for token in reply)], device=reference.device)
            log_probs = (
                reference(ids[None, :-1], logits_to_keep=len(reply)).logits[0].log_softmax(-1)
            )
            chosen = log_probs.gather(1, ids[-len(reply) :, None])[:, 0]
            is_greedy = sampling.log_probs is None
            claimed = (
                log_probs.amax(1)
                if is_greedy
                else ids.new_tensor([t.log_prob for t in reply], dtype=torch.float32)
            )
            errors.append((claimed - chosen).abs().mean() / log_probs.std(1).mean())
    return float(torch.stack(errors).max())


def best_seconds(run: Callable[[], object], device: Device) -> float:
    """The first of the three runs also warms up."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        run()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def bandwidth(device: Device) -> float:
    """Bytes read or written in a second, by a copy."""
    origin, target = (
        torch.ones(2**30 if device == "cuda" else 2**24, dtype=torch.uint8, device=device)
        for _ in range(2)
    )
    return (
        20 * len(origin) / best_seconds(lambda: [target.copy_(origin) for _ in range(10)], device)
    )


def transformers_rate(model: Any, sequences: int, count: int, device: Device) -> float:
    """Tokens a second, with the better of its dynamic cache and its compiled static one."""
    ids = torch.tensor(random_prompts([PROMPT_TOKENS] * sequences), device=device)
    options = {
        "do_sample": False,
        "min_new_tokens": count,
        "max_new_tokens": count,
        "pad_token_id": 0,
    }
    runs = (
        partial(model.generate, ids, cache_implementation=c, **options)
        for c in ("dynamic", "static")
    )
    return sequences * count / min(best_seconds(run, device) for run in runs)


def check(name: str, folder: Path, device: Device, count: int) -> bool:
    family, sizes, precision = MODELS[name]
    save_checkpoint(folder / "checkpoint", family, sizes)
    exported = export_bundle(
        str(folder / "checkpoint"), folder / "bundle", precision=precision, device="cuda"
    )
    assert isinstance(exported.bundle, Bundle)
    options = EngineOptions(
        threads=2, max_requests=MANY, max_rows=MANY, cache_mb=8192 if device == "cuda" else 256
    )
    engine = Engine(
        replace(exported.bundle, device=device),
        options,
        CoreLimiter(2),
        EngineMetrics(Metrics(), name),
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "checkpoint", dtype=torch.float32
    ).to(device)

    def rate(sequences: int, sampling: SamplingParams) -> float:
        def run() -> object:
            return generate(engine, random_prompts([PROMPT_TOKENS] * sequences), count, sampling)

        return sequences * count / best_seconds(run, device)

    try:
        error = worst_error(engine, model)
        rates = {
            sequences: (rate(sequences, GREEDY), rate(sequences, SAMPLED))
            for sequences in (1, MANY)
        }
    finally:
        engine.close()
    is_right = error <= TOLERANCE[precision]
    print(f"{name}: {'right' if is_right else 'WRONG'}, within {error:.2g} of the logits' spread")
    model = model.bfloat16() if device == "cuda" else model
    for sequences, (greedy, sampled) in rates.items():
        theirs = transformers_rate(model, sequences, count, device)
        speeds = f"{greedy:.0f} tokens/s, and {sampled:.0f} sampled"
        print(f"  {sequences} at once: {speeds}; {greedy / theirs:.2f} times transformers")
    if precision is None:
        limit = bandwidth(device) / (2 * model.num_parameters())
        print(f"  One sequence reaches {rates[1][0] / limit:.0%} of the bandwidth's limit")
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS, help="default: all but tiny")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries the check itself"
    )
    parser.add_argument("--tokens", type=int, default=256, help="in each timed reply")
    args = parser.parse_args()
    print(
        f"The goals for llama-1b: 70% of the bandwidth, and 3 times transformers at {MANY} at once."
    )
    passed = []
    for name in args.model or list(MODELS)[1:]:
        with TemporaryDirectory() as folder:
            passed.append(check(name, Path(folder), args.device, args.tokens))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
