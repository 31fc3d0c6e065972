"""Each engine's perplexity for SmolLM2, on the same tokens.

The method is `llama-perplexity`'s: the text is cut into windows of 512 tokens, and the last 255 of
each are scored.
"""

import argparse
import math
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import ctranslate2
import httpx
import torch
import transformers
from tokenizers import Tokenizer

from attendant.core.system import usable_cores
from loadtests.ctranslate2_peer import converted
from loadtests.generation import contenders, llama_cpp
from loadtests.generation.contenders import MODELS, Quantized
from loadtests.generation.corpus import add_text_option, read_text, windows

WINDOW_TOKENS = 512
SCORED_TOKENS = 255

Windows = Sequence[list[int]]


def perplexity(log_probs: Iterable[Sequence[float]]) -> float:
    return math.exp(-statistics.fmean(each for row in log_probs for each in row[-SCORED_TOKENS:]))


@torch.inference_mode()
def by_transformers(quantized: Quantized, prompts: Windows) -> Iterator[list[float]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        quantized.checkpoint(), dtype=torch.float32
    )
    for tokens in map(torch.tensor, prompts):
        log_probs = model(tokens[None]).logits[0].log_softmax(dim=-1)
        yield log_probs.gather(1, tokens[1:, None]).flatten().tolist()


def by_attendant(model: Quantized, prompts: Windows) -> Iterator[list[float]]:
    with contenders.attendant(model).start() as (server,):
        body = {"prompt": prompts, "max_tokens": 0, "echo": True, "logprobs": 0}
        url = f"{server.url}/v1/completions"
        answer = httpx.post(url, json=body, timeout=None, trust_env=False).raise_for_status().json()
    return (choice["logprobs"]["token_logprobs"] for choice in answer["choices"])


def by_ctranslate2(prompts: Windows) -> Iterator[list[float]]:
    folder = converted(contenders.SOURCE)
    name = Tokenizer.from_file(str(folder / "tokenizer.json")).id_to_token
    generator = ctranslate2.Generator(str(folder), compute_type="int8")
    return (generator.score_batch([list(map(name, tokens))])[0].log_probs for tokens in prompts)


def of_llama_cpp(model: Quantized, text: str, count: int) -> float:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        command: list[object] = [llama_cpp.program("llama-perplexity"), "--offline"]
        command += ["-m", model.gguf()]
        command += ["-f", file.name, "-c", WINDOW_TOKENS, "--chunks", count, "-t", usable_cores()]
        output = subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT)
    return float(re.findall(rb"Final estimate: PPL = ([\d.]+)", output)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_text_option(parser)
    parser.add_argument("--precision", choices=MODELS, default="int8")
    parser.add_argument("--windows", type=int, default=64)
    args = parser.parse_args()
    text = read_text(args.text)
    prompts = windows(text, WINDOW_TOKENS, args.windows)
    model = MODELS[args.precision]
    results = {
        "transformers fp32": (exact := perplexity(by_transformers(model, prompts))),
        f"Attendant {model.precision}": perplexity(by_attendant(model, prompts)),
        f"llama.cpp {model.gguf_kind}": of_llama_cpp(model, text, args.windows),
    }
    if model.precision == "int8":
        results["CTranslate2 int8"] = perplexity(by_ctranslate2(prompts))
    for name, value in results.items():
        print(f"| {name} | {value:.3f} | {value / exact - 1:+.1%} |")


if __name__ == "__main__":
    main()
