"""How each of the three servers is started, and the settings that the peers may choose from."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from attendant.core.system import usable_cores
from attendant.export.hub import locate
from attendant.service.config.schema import default_name
from attendant.service.serve.network import free_ports
from loadtests.ctranslate2_peer import batchings
from loadtests.generation import llama_cpp
from loadtests.server import ATTENDANT, Server, running

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOT_TOKENS = 256
ATTENTIONS = ("-fa on", "-fa off", "-fa on -ctk f32 -ctv f32", "-fa off -ctk f32 -ctv f32")
DRAFTS = (
    "--spec-type ngram-simple",
    "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 7",
)
CHOICES = (*ATTENTIONS, *(f"{ATTENTIONS[0]} {drafts}" for drafts in DRAFTS))


@dataclass(frozen=True)
class Contender:
    settings: str
    command: Sequence[str] = field(compare=False)
    processes: int = 1
    """The clients are dealt out among them."""
    ready: str = "/health/ready"

    def __str__(self) -> str:
        return self.settings

    @contextmanager
    def start(self) -> Iterator[list[Server]]:
        with ExitStack() as stack:
            yield [
                stack.enter_context(running(self.command, port, ready=self.ready))
                for port in free_ports(self.processes)
            ]


@dataclass(frozen=True)
class Quantized:
    """A model in one of our precisions, and in llama.cpp's counterpart."""

    source: str
    precision: str
    gguf_kind: str

    def checkpoint(self) -> Path:
        return locate(self.source, None).folder

    def gguf(self) -> Path:
        return llama_cpp.quantized(self.checkpoint(), default_name(self.source), self.gguf_kind)


INT8 = Quantized(SOURCE, "int8", "Q8_0")
MODELS = {"int8": INT8, "int4": Quantized("HuggingFaceTB/SmolLM2-360M-Instruct", "int4", "Q4_K_M")}


def attendant(model: Quantized = INT8) -> Contender:
    command = [ATTENDANT, "serve", "--model", model.source, "--precision", model.precision]
    return Contender("the defaults", command)


def llama_cpp_settings(clients: int, model: Quantized = INT8) -> Iterator[Contender]:
    """One server on all cores or one on each, with each kind of attention, or with drafts."""
    cores, command = usable_cores(), _llama_server(model)
    for processes in sorted({1, min(cores, clients)}):
        slots = -(-clients // processes)
        for choice in CHOICES:
            flags = f"-t {cores // processes} -np {slots} -c {slots * SLOT_TOKENS} {choice}"
            settings = f"{processes} x `{flags}`"
            yield Contender(settings, [*command, *shlex.split(flags)], processes, "/health")


def llama_cpp_prefill_settings(tokens: int) -> Iterator[Contender]:
    """For one long prompt: each kind of attention, and two sizes of batch."""
    for choice in (*ATTENTIONS, *(f"{each} -ub 128" for each in ATTENTIONS[:2])):
        flags = f"-t {usable_cores()} -np 1 -c {tokens + SLOT_TOKENS} {choice}"
        yield Contender(f"`{flags}`", [*_llama_server(INT8), *shlex.split(flags)], 1, "/health")


def _llama_server(model: Quantized) -> list[str]:
    command = [
        str(llama_cpp.program("llama-server")),
        "-m",
        str(model.gguf()),
        "--host",
        "127.0.0.1",
    ]
    # No prompt repeats, so keeping prompts would only cost it time.
    return [
        *command,
        "--offline",
        "--cache-ram",
        "0",
        "--samplers",
        "top_k;temperature",
        "-lv",
        "1",
    ]


def ctranslate2_settings(clients: int) -> Iterator[Contender]:
    for batching in batchings(clients):
        yield Contender(str(batching), batching.command("loadtests.generation.peer", SOURCE))
