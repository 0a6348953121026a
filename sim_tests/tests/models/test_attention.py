import pytest
import torch
from torch import nn
from torch.nn import functional

from blockspike import InputError, quantize
from blockspike.models import Emulation, convert
from blockspike.models.attention import AttentionOperands, attend
from blockspike.sim_tests.tests.models.helpers import TOKENS, Calls, distance, rounded

pytestmark = pytest.mark.usefixtures("seeded")


def converted(function, name="bfp3", **options):
    model = Calls(function, unused=nn.Linear(2, 2))
    convert(model, Emulation(name, attention=True, **options))
    return model


def eager(q, k, v, is_causal):
    mask = torch.full((q.shape[-2],) * 2, -torch.inf).triu(1)
    return torch.matmul(q, k.mT).div(q.shape[-1] ** 0.5).add(mask).softmax(-1).float() @ v


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"scale": 0.3},
        {"attn_mask": torch.linspace(-3, 3, 150)[None]},
        {"attn_mask": torch.ones(150, 150, dtype=torch.bool).tril(-1)},
    ],
)
def test_stepwise_attention_equals_pytorchs(options):
    operands = torch.randn(2, 4, 150, 8), torch.randn(2, 2, 150, 8), torch.randn(2, 2, 150, 8)
    expected = functional.scaled_dot_product_attention(*operands, enable_gqa=True, **options)
    found = attend(AttentionOperands(), None, *operands, enable_gqa=True, **options)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("function", [functional.scaled_dot_product_attention, eager])
@pytest.mark.parametrize("name", ["bfp3", "bbfp3_1_s2"])
def test_each_values_scale_moves_into_its_probability(function, name):
    q, k, v = torch.randn(3, 2, 100, 64)
    v *= torch.logspace(-2, 1, 100)[torch.randperm(100), None]
    mask = torch.full((100, 100), -torch.inf).triu(1)
    shares = (rounded(q, name) @ rounded(k, name).mT / 8 + mask).softmax(-1)
    expected = []
    for part in v.split(32, -1):
        blocks = quantize(part, name)
        units = torch.from_numpy(blocks.format.units(blocks.scales)).float()
        elements = torch.from_numpy(blocks.dequantize()) / units
        expected.append(rounded(shares * units.mT, name, exponent_bits=8) @ elements)
    found = converted(function, name)(q, k, v, is_causal=True)
    torch.testing.assert_close(found, torch.cat(expected, -1))


@pytest.mark.parametrize(
    ("name", "options"), [("bbfp4_2", {}), ("nvfp4", {}), ("bfp5_s2", {"rotate": True})]
)
@pytest.mark.parametrize("junk", [1e3, torch.nan])
def test_no_output_depends_on_a_masked_token(name, options, junk):
    model = converted(functional.scaled_dot_product_attention, name, **options)
    q, k, v = torch.randn(3, 2, 70, 40)
    allowed = torch.rand(1, 70) > 0.3
    expected = model(q, k, v, allowed)
    k[:, ~allowed[0]] = v[:, ~allowed[0]] = junk
    assert torch.equal(model(q, k, v, allowed), expected)
    additive = torch.where(allowed, 0, torch.finfo(q.dtype).min)
    assert torch.equal(model(q, k, v, additive), expected)


@pytest.mark.parametrize(
    ("family", "kind"),
    [("llama", "sdpa"), *((name, "eager") for name in ("llama", "gpt2", "bloom", "mpt", "falcon"))],
)
def test_attention_is_quantised_and_sees_no_later_token(tiny_model, family, kind):
    model, plain = (tiny_model(family, attn_implementation=kind) for _ in range(2))
    conversion = convert(model, Emulation("bbfp4_2", attention=True))
    convert(plain, "bbfp4_2")
    other = torch.cat([TOKENS[:, :9], TOKENS[:, 9:].flip(1)], 1)
    logits = model(TOKENS, use_cache=False).logits
    assert conversion.calls["attention"] == 2
    assert 1e-4 < distance(logits, plain(TOKENS, use_cache=False).logits) < 0.4
    assert torch.equal(model(other, use_cache=False).logits[:, :9], logits[:, :9])


@pytest.mark.parametrize("kind", ["sdpa", "eager"])
def test_a_prompt_read_token_by_token_gives_the_same_logits(tiny_model, kind):
    convert(
        model := tiny_model("llama", attn_implementation=kind), Emulation("bfp4", attention=True)
    )
    cache, steps = None, []
    for token in TOKENS[0]:
        output = model(token[None, None], past_key_values=cache)
        cache = output.past_key_values
        steps.append(output.logits)
    assert distance(torch.cat(steps, 1), model(TOKENS[:1]).logits) < 1e-5


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.einsum("hqd,hkd->hqk", x, x).softmax(-1) @ x,
        lambda x: (x @ x.mT).relu() @ x,
        lambda x: (x @ x.mT).softmax(-1).mul(2) @ x,
        lambda x: x @ x.mT,
    ],
)
def test_attention_that_cannot_be_followed_is_refused(function):
    with pytest.raises(InputError, match="cannot quantise this model's attention"):
        converted(function)(torch.randn(2, 5, 8))


def test_attention_hidden_in_pytorchs_own_module_is_refused():
    convert(model := nn.TransformerEncoderLayer(8, 2).eval(), Emulation(nonlinear="bfp10"))
    with pytest.raises(InputError, match="MultiheadAttention"):
        model(torch.randn(3, 1, 8))
