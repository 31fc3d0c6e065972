"""The memory that it takes to export a Llama of 7B parameters to int4, and to serve it.

Its weights are random, in bf16. It has Mistral 7B's sizes, with eight heads of keys and values, and
SmolLM2's tokenizer. The checkpoint and the bundle need 20 GB of disk.
"""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path

import httpx
import torch
import transformers
from safetensors.torch import save_file

from attendant.service.serve.network import free_ports
from loadtests.generation.contenders import INT8
from loadtests.server import ATTENDANT, running

CONTEXT = 8192
SIZES = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": CONTEXT,
}
SHARDS = 8


def save_checkpoint(folder: Path, layers: int) -> None:
    (tokenizer := transformers.AutoTokenizer.from_pretrained(INT8.checkpoint())).save_pretrained(
        folder
    )
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=len(tokenizer), num_hidden_layers=layers, dtype="bfloat16", **SIZES
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = list(transformers.AutoModelForCausalLM.from_config(config).state_dict().items())
    # Each matrix is another stretch of these numbers, since drawing them all would take minutes.
    torch.manual_seed(0)
    pool = (torch.randn(2**28) * 0.01).bfloat16()

    def draw(like: torch.Tensor) -> torch.Tensor:
        start = int(torch.randint(len(pool) - like.numel(), ()))
        values = pool[start : start + like.numel()].view(like.shape)
        return values.clone() if like.ndim > 1 else torch.ones_like(values)

    files: dict[str, str] = {}
    for shard in range(SHARDS):
        name, weights = f"model-{shard}.safetensors", dict(shapes[shard::SHARDS])
        save_file(
            {key: draw(like) for key, like in weights.items()}, folder / name, {"format": "pt"}
        )
        files |= dict.fromkeys(weights, name)
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def export(checkpoint: Path, bundle: Path) -> None:
    started = time.monotonic()
    subprocess.run(
        [ATTENDANT, "export", checkpoint, "--precision", "int4", "--out", bundle], check=True
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    size = sum(file.stat().st_size for file in bundle.iterdir())
    print(f"Export: {time.monotonic() - started:.0f} s, and {peak / 1e9:.2f} GB of memory at most")
    print(f"Bundle: {size / 1e9:.2f} GB")


def serve(bundle: Path, prompt_tokens: int) -> None:
    command = [ATTENDANT, "serve", "--model", str(bundle)]
    with running(command, free_ports(1)[0], {"ATTENDANT_LIMITS_DEADLINE_S": "3600"}) as server:
        client = httpx.Client(base_url=server.url, timeout=None, trust_env=False)
        (model,) = client.get("/v1/models").json()["data"]
        print(f"Idle: {server.memory_mb():.0f} MB, with a context of {model['context_length']}")
        for prompt, reply in ((8, 32), (prompt_tokens, 1)):
            body = {"prompt": list(range(prompt)), "max_tokens": reply, "ignore_eos": True}
            took = (
                client.post("/v1/completions", json=body).raise_for_status().elapsed.total_seconds()
            )
            print(f"{prompt} tokens in and {reply} out: {took:.1f} s, {server.memory_mb():.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for both; what is there already is used again")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--prompt", type=int, default=CONTEXT - 1, help="its length in tokens")
    args = parser.parse_args()
    checkpoint, bundle = args.folder / "checkpoint", args.folder / "bundle"
    if not checkpoint.exists():
        save_checkpoint(checkpoint, args.layers)
    if not bundle.exists():
        export(checkpoint, bundle)
    serve(bundle, args.prompt)


if __name__ == "__main__":
    main()
