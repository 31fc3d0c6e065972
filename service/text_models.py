"""A text model as the routes see it, whether its engine runs in this process or elsewhere."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field

from attendant.export.bundle import Bundle, Manifest
from attendant.export.generation_config import GenerationConfig
from attendant.export.runtime.tokenizer import Tokenizer
from attendant.service.attention import job as attention
from attendant.service.attention.generators import GeneratorReader
from attendant.service.attention.inspector import Inspector
from attendant.service.config import Config
from attendant.service.engine.assembly import make_lanes
from attendant.service.engine.budget import budget_for, divide
from attendant.service.engine.engine import Engine
from attendant.service.engine.gate import Gate
from attendant.service.generation import job as generation
from attendant.service.generation.defaults import defaults_for
from attendant.service.generation.generator import Generator
from attendant.service.metrics import EngineMetrics, Metrics
from attendant.service.remote import Remote, Status, answer_of
from attendant.service.translation import translator as translation
from attendant.service.translation.languages import Pair
from attendant.service.translation.prompts import prompts_for

MAX_DEFAULT_THREADS = 8
"""A step is hundreds of small operators, and every thread is waited for after each."""


@dataclass(frozen=True)
class ServedModel:
    name: str
    manifest: Manifest
    engine: Engine
    translator: translation.Translator
    generator: Generator | None = None
    inspector: Inspector | None = None
    defaults: GenerationConfig = field(default_factory=GenerationConfig)

    @property
    def pairs(self) -> Sequence[Pair]:
        return self.translator.pairs

    @property
    def context(self) -> int:
        return self.engine.context

    @property
    def tasks(self) -> list[str]:
        return _tasks(self)

    def status(self) -> Status:
        return "ready" if self.engine.running else "unavailable"

    def check_room(self) -> None:
        """Raise `QueueFullError` if a request would find no slot now."""
        self.engine.queue.check()

    def translate(self, job: translation.Job) -> AsyncGenerator[translation.Piece]:
        return self.translator.translate(job)

    def generate(self, job: generation.Job) -> AsyncGenerator[generation.Part]:
        assert self.generator is not None
        return self.generator.generate(job)

    async def attend(self, job: attention.Job) -> attention.Maps:
        assert self.inspector is not None
        return await self.inspector.attend(job)


@dataclass(frozen=True)
class RemoteModel:
    name: str
    manifest: Manifest
    pairs: Sequence[Pair]
    context: int
    remote: Remote
    defaults: GenerationConfig

    @property
    def tasks(self) -> list[str]:
        return _tasks(self)

    def status(self) -> Status:
        return self.remote.status()

    def check_room(self) -> None:
        """Only a call tells whether the replicas have room."""

    def translate(self, job: translation.Job) -> AsyncGenerator[translation.Piece]:
        return self.remote.call("translate", job, job.deadline, streamed=job.streamed)

    def generate(self, job: generation.Job) -> AsyncGenerator[generation.Part]:
        return self.remote.call("generate", job, job.deadline, streamed=job.streamed)

    async def attend(self, job: attention.Job) -> attention.Maps:
        maps: attention.Maps = await answer_of(self.remote, "attend", job, job.deadline)
        return maps


TextModel = ServedModel | RemoteModel


def load_model(
    config: Config, name: str, bundle: Bundle, gate: Gate, metrics: Metrics
) -> ServedModel:
    model, manifest = config.models[name], bundle.manifest
    threads = model.threads or min(gate.cores, MAX_DEFAULT_THREADS)
    budget = budget_for(bundle, model)
    lanes = make_lanes(bundle, threads, budget, gate, EngineMetrics(metrics, name), model.context)
    engine = Engine(lanes, config.limits.queue_requests, config.limits.stuck_s)
    tokenizer, prompts = Tokenizer(bundle), prompts_for(name, model, manifest)
    translator = translation.Translator(
        engine, tokenizer, manifest, prompts, checks=model.quality_checks
    )
    defaults = defaults_for(config, name, manifest)
    generator, inspector = Generator(engine, bundle, tokenizer, defaults), None
    if manifest.attention:
        reader = GeneratorReader(engine, manifest, tokenizer, generator.vocabulary, prompts)
        inspector = Inspector(bundle.folder, manifest.attention, reader.read, engine.queue, gate)
    return ServedModel(name, manifest, engine, translator, generator, inspector, defaults)


def remote_model(config: Config, name: str, bundle: Bundle, remote: Remote) -> RemoteModel:
    """Only the bundle's manifest is read. Its files may be on other nodes alone."""
    model, manifest = config.models[name], bundle.manifest
    pairs = list(prompts_for(name, model, manifest))
    context = divide(bundle, budget_for(bundle, model), model.context).context
    return RemoteModel(name, manifest, pairs, context, remote, defaults_for(config, name, manifest))


def _tasks(model: TextModel) -> list[str]:
    can = {"translation": model.pairs, "completion": True, "chat": model.manifest.chat}
    return [task for task, able in can.items() if able]
