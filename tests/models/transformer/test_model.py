import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from attendant.models.transformer.config import (
    AttentionSpec,
    RelativePositions,
    Sinusoids,
    TransformerConfig,
)
from attendant.models.transformer.model import Transformer
from attendant.models.transformer.positions import sinusoid_table

ATTENTION = AttentionSpec.multi_head(16, 2)


def make_config(attention=ATTENTION, **choices):
    encoder, decoder = (attention,) * 2, (replace(attention, causal=True),) * 2
    return TransformerConfig(
        vocabulary=50, width=16, feed_forward=24, encoder=encoder, decoder=decoder, **choices
    )


def share_weights(ours, theirs):
    """Give a layer of `nn.Transformer` the weights of one of ours."""
    sublayers = [ours.self_attention, ours.cross_attention, ours.feed_forward]
    for number, sublayer in enumerate(filter(None, sublayers), start=1):
        setattr(theirs, f"norm{number}", sublayer.norm)
    theirs.linear1, theirs.linear2 = ours.feed_forward.hidden, ours.feed_forward.output
    attentions = [(theirs.self_attn, ours.self_attention, [ours.self_attention.query_key_value])]
    if cross := ours.cross_attention:
        attentions.append((theirs.multihead_attn, cross, [cross.query, cross.key_value]))
    for attention, sublayer, inputs in attentions:
        attention.in_proj_weight.data = torch.cat([linear.weight for linear in inputs])
        attention.in_proj_bias.data = torch.cat([linear.bias for linear in inputs])
        attention.out_proj = sublayer.output


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    ("norm_first", "activation", "positions"),
    [(False, "relu", Sinusoids()), (True, "gelu", "learned")],
)
def test_it_matches_pytorchs_own_transformer(norm_first, activation, positions):
    torch.manual_seed(0)
    config = make_config(norm_first=norm_first, activation=activation, positions=positions)
    ours = Transformer(config).eval()
    theirs = nn.Transformer(16, 2, 2, 2, 24, 0, activation, batch_first=True, norm_first=norm_first)
    for stack, their_stack in ((ours.encoder, theirs.encoder), (ours.decoder, theirs.decoder)):
        their_stack.norm = stack.final_norm
        for layer, their_layer in zip(stack.layers, their_stack.layers, strict=True):
            share_weights(layer, their_layer)
    source, target = torch.randint(50, (2, 7)), torch.randint(50, (2, 5))
    mask = torch.arange(7) < torch.tensor([[7], [3]])

    hidden = theirs(
        ours.embedding(source) * 4 + ours.encoder.positions.weight[:7],
        ours.embedding(target) * 4 + ours.decoder.positions.weight[:5],
        tgt_mask=theirs.generate_square_subsequent_mask(5),
        src_key_padding_mask=~mask,
        memory_key_padding_mask=~mask,
    )

    expected = hidden @ ours.embedding.weight.T
    torch.testing.assert_close(ours(source, mask, target), expected, atol=1e-4, rtol=1e-4)


def test_sinusoids_follow_the_papers_formula():
    table = sinusoid_table(make_config())
    angle = 37 / 10_000 ** (6 / 16)
    assert table[37, 6:8].tolist() == pytest.approx([math.sin(angle), math.cos(angle)], abs=1e-5)


def test_a_decoder_that_sees_ahead_is_refused():
    with pytest.raises(ValueError, match="causal"):
        replace(make_config(), decoder=(ATTENTION,))


def test_every_weight_gets_a_gradient():
    relative = replace(ATTENTION, positions=RelativePositions())
    model = Transformer(make_config(relative, positions=None, gated=True, norm="rms"))
    tokens = torch.randint(50, (2, 6))
    model(tokens, torch.ones(2, 6, dtype=torch.bool), tokens).square().sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())
