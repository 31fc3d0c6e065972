"""A model with its optimiser, one step at a time."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from attendant.models.training.translation.corpus import Corpus, Rows, by_length
from attendant.models.training.translation.settings import Settings
from attendant.models.training.translation.vocabulary import PAD, START
from attendant.models.transformer.config import TransformerConfig
from attendant.models.transformer.model import Transformer

PASS_TOKENS = 4096
"""A larger batch adds up its gradients over several passes, which bounds the memory."""
MAX_GRADIENT_NORM = 1.0


def learning_rate(settings: Settings, step: int) -> float:
    """For the step with this number, counted from 1."""
    ahead = step / settings.warmup_steps
    return settings.learning_rate * float(min(ahead, ahead**-0.5))


class Learner:
    def __init__(self, config: TransformerConfig, settings: Settings) -> None:
        torch.manual_seed(settings.seed)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.in_bfloat16 = _multiplies_bfloat16(self.device)
        self.model = _initialised(Transformer(config)).to(self.device)
        self.steps = 0
        self._settings = settings
        self._optimiser = torch.optim.Adam(
            self.model.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True
        )

    def step(self, corpus: Corpus, batch: Rows) -> float:
        """Learn from one batch. Gives its loss for each target token."""
        self.steps += 1
        # Dropout depends on the step alone, so a resumed run goes on as an unbroken one would.
        torch.manual_seed(self._settings.seed + self.steps)
        self.model.train()
        tokens, total = int(corpus.targets.lengths[batch].sum()), 0.0
        for rows in by_length(batch, corpus.lengths, PASS_TOKENS):
            loss = self._loss(corpus.sources.padded(rows), corpus.targets.padded(rows)) / tokens
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate(self._settings, self.steps)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.model.eval()
        return total

    def state(self) -> dict[str, Any]:
        parts = {"model": self.model.state_dict(), "optimiser": self._optimiser.state_dict()}
        return {"steps": self.steps, **parts}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.model.load_state_dict(state["model"])
        self._optimiser.load_state_dict(state["optimiser"])

    def _loss(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        source, target = source.to(self.device), target.to(self.device)
        shifted = functional.pad(target[:, :-1], (1, 0), value=START)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            return functional.cross_entropy(
                self.model(source, source != PAD, shifted).flatten(0, 1),
                target.flatten(),
                ignore_index=PAD,
                reduction="sum",
                label_smoothing=self._settings.label_smoothing,
            )


def _initialised(model: Transformer) -> Transformer:
    """Each sublayer starts small beside its residual. Normed after the sum, it else learns late."""
    small = (2 * model.config.decoder_layers) ** -0.5
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and module is not model.generator:
            nn.init.xavier_uniform_(module.weight, gain=small if name.endswith(".output") else 1)
            nn.init.zeros_(module.bias)
    nn.init.normal_(model.embedding.weight, std=model.config.width**-0.5)
    return model.eval()


def _multiplies_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
