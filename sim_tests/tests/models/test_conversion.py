import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers import Conv1D

from blockspike import Driver, InputError, Layer, load_tensors, quantize, save_tensors
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.models import Emulation, calibration, convert
from blockspike.models.operators import Operators

TOKENS = torch.randint(256, (8, 40), generator=torch.Generator().manual_seed(0))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rounded(x, name, **options):
    return torch.from_numpy(quantize(x.detach().numpy(), name, **options).dequantize())


@pytest.mark.parametrize("kind", [nn.Linear, Conv1D])
@pytest.mark.parametrize(
    "options", [{}, {"rounding": "truncate"}, {"exponent_offset": -1}, {"block_size": 8}]
)
def test_a_layer_multiplies_the_golden_quantisers_operands(kind, options):
    layer, x = kind(45, 45), torch.randn(2, 7, 45)
    nn.init.normal_(layer.bias)
    weight = rounded(layer.weight.T if kind is Conv1D else layer.weight, "bbfp3_1", **options)
    expected = rounded(x, "mxfp4", **options).double() @ weight.double().T + layer.bias
    conversion = convert(layer, Emulation("bbfp3_1", activations_format="mxfp4", **options))
    torch.testing.assert_close(layer(x), expected.float())
    np.testing.assert_array_equal(conversion.weights()[""].dequantize(), weight)


def test_one_operand_can_stay_in_float():
    layer, x = nn.Linear(40, 8, bias=False), torch.randn(3, 40)
    other, weight = copy.deepcopy(layer), layer.weight.detach().clone()
    convert(layer, Emulation(weights_format="bfp3"))
    convert(other, Emulation("bfp3", weights_format="float"))
    torch.testing.assert_close(layer(x), x @ rounded(weight, "bfp3").T)
    torch.testing.assert_close(other(input=x), rounded(x, "bfp3") @ weight.T)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_input_changed_in_place_is_quantised_again(mode):
    model = Calls(lambda x: (model.layer(x), model.layer(x.mul_(2))))
    model.layer = nn.Linear(8, 8, bias=False)
    convert(model, "bfp4")
    with mode():
        once, twice = model(torch.randn(2, 8))
    assert torch.equal(2 * once, twice)


@pytest.mark.parametrize(("family", "layers"), [("llama", 14), ("gpt2", 8)])
def test_the_decoder_changes_in_place_and_the_tied_head_does_not(tiny_model, family, layers):
    model = tiny_model(family)
    before = copy.deepcopy(model.state_dict())
    addresses = [p.data_ptr() for p in model.parameters()]
    conversion = convert(model, "bbfp4_2")
    changed = [key for key, now in model.state_dict().items() if not torch.equal(now, before[key])]
    assert changed == [f"{name}.weight" for name in conversion.layers]
    assert len(changed) == layers
    assert [p.data_ptr() for p in model.parameters()] == addresses


def test_an_embedding_tied_to_a_quantised_layer_stays_in_float():
    model = nn.Sequential(nn.Embedding(10, 40), nn.Linear(40, 10))
    model[1].weight = model[0].weight
    original = model[0].weight.detach().clone()
    convert(model, "bfp3")
    assert torch.equal(model[0].weight, original)
    assert torch.equal(model[1].weight, rounded(original, "bfp3"))


def test_hidden_projections_are_refused_unless_skipped(tiny_model):
    with pytest.raises(InputError, match="no projections"):
        convert(nn.Sequential(nn.Embedding(4, 4)), "bfp4")
    with pytest.raises(InputError, match="MultiheadAttention"):
        convert(nn.TransformerEncoderLayer(8, 2), "bfp4")
    with pytest.raises(InputError, match=r"layers\.0\.mlp"):
        convert(tiny_model("mixtral"), "bfp4")
    assert len(convert(tiny_model("mixtral"), Emulation("bfp4", skip=("*.mlp",))).layers) == 8
    with pytest.raises(InputError, match="no layer is called"):
        convert(tiny_model("llama"), Emulation("bfp4", skip=("typo",)))


def test_unfit_modules_are_refused():
    layer = nn.Linear(4, 4)
    convert(layer, "bfp4")
    with pytest.raises(InputError, match="already converted"):
        convert(nn.Sequential(layer), "bfp6")
    with pytest.raises(InputError, match="float32"):
        convert(nn.Linear(4, 4).bfloat16(), "bfp4")
    nn.init.constant_((layer := nn.Linear(4, 4)).weight, torch.nan)
    with pytest.raises(InputError, match="NaN"):
        convert(layer, "bfp4")


def test_a_converted_model_can_be_copied_and_can_generate(tiny_model):
    convert(model := tiny_model("llama"), Emulation("bbfp4_2", nonlinear="bbfp10_5"))
    twin, expected = copy.deepcopy(model), model(TOKENS).logits
    nn.init.zeros_(model.lm_head.weight)
    assert torch.equal(twin(TOKENS).logits, expected)
    assert twin.generate(TOKENS[:1], max_new_tokens=2)[0, 40] == expected[0, -1].argmax()


def test_pytorch_is_left_as_it_was_even_after_an_error():
    model = nn.Sequential(nn.Linear(4, 4))
    convert(model, Emulation("bfp4", nonlinear="bfp4"))
    x = torch.randn(4)
    expected = functional.silu(x)
    with pytest.raises(InputError, match="too large"):
        model(x * 1e9)
    assert torch.is_grad_enabled()
    assert torch.equal(functional.silu(x), expected)


@pytest.mark.parametrize("name", ["bbfp10_5", "bfp6"])
@pytest.mark.parametrize(
    ("function", "module"),
    [
        ("softmax", nn.Softmax(-1)),
        ("softmax", Calls(lambda x: x.T.softmax(0).T)),
        ("silu", nn.SiLU()),
        ("silu", nn.SiLU(inplace=True)),
        ("gelu", nn.GELU()),
    ],
)
def test_nonlinear_functions_are_the_units_bit_for_bit(name, function, module):
    x, model = torch.randn(5, 37) * 4, copy.deepcopy(module)
    convert(model, Emulation(nonlinear=name))
    expected = evaluate(function, x.numpy(), NonlinearSpec(format=name))
    np.testing.assert_array_equal(model(x), expected)


@pytest.mark.parametrize(
    ("family", "activation"), [("llama", "silu"), ("gpt2", "gelu"), ("gptj", "gelu")]
)
def test_nonlinear_functions_together_and_singly(tiny_model, family, activation):
    exact = tiny_model(family)(TOKENS).logits
    for only in (None, "softmax", activation):
        model = tiny_model(family)
        conversion = convert(model, Emulation(nonlinear="bbfp10_5", only=only))
        assert 0 < (model(TOKENS).logits - exact).abs().max() < 0.1
        names = [only] if only else ["softmax", activation]
        assert conversion.operators.calls == dict.fromkeys(names, 2)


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
    with Operators(attention_operand=lambda x: x) as operators:
        found = functional.scaled_dot_product_attention(*operands, enable_gqa=True, **options)
    assert operators.calls["attention"]
    torch.testing.assert_close(found, expected)


def test_attention_products_are_quantised_along_their_reduction_axes():
    q, k, v = torch.randn(3, 2, 150, 16)
    model = Calls(functional.scaled_dot_product_attention)
    model.unused = nn.Linear(2, 2)
    convert(model, Emulation("bfp3", attention=True))
    mask = torch.full((150, 150), -torch.inf).triu(1)
    shares = (rounded(q, "bfp3") @ rounded(k, "bfp3").mT / 4 + mask).softmax(-1)
    expected = rounded(shares, "bfp3") @ rounded(v.mT, "bfp3").mT
    torch.testing.assert_close(model(q, k, v, is_causal=True), expected)


def test_layer_errors_of_a_worked_block():
    # In eighths these are 50.4, -18, 15.76, 2.5, 0.4 and 62; they become 52, -16, 16, 2, 0, 60.
    x = torch.tensor([6.3, -2.25, 1.97, 0.3125, 0.05, 7.75])
    conversion = convert(layer := nn.Linear(6, 1), "bbfp4_2", measure_errors=True)
    layer(x)
    noise = (1.6**2 + 2**2 + 0.24**2 + 0.5**2 + 0.4**2 + 2**2) / 64
    predicted, signal = (4 * 4**2 + 2) / 12 / 64, float(x @ x)
    assert conversion.errors()[""]["activations"] == pytest.approx(
        {
            "sqnr_db": 10 * np.log10(signal / noise),
            "predicted_sqnr_db": 10 * np.log10(signal / predicted),
            "error_variance": noise / 6,
            "predicted_variance": predicted / 6,
            "flagged": 4 / 6,
            "saturated": 1 / 6,
        },
        rel=1e-5,
    )


@pytest.mark.parametrize("name", ["bbfp6_3", "bfp6", "mxfp6_e2m3", "mxint8"])
@pytest.mark.parametrize("rounding", ["nearest-even", "truncate"])
def test_the_predicted_variance_holds_for_smooth_weights(name, rounding):
    nn.init.normal_((layer := nn.Linear(250, 200)).weight)
    conversion = convert(layer, Emulation(name, rounding=rounding), measure_errors=True)
    figures = conversion.errors()[""]["weights"]
    assert figures["error_variance"] == pytest.approx(figures["predicted_variance"], rel=0.15)


@pytest.mark.parametrize("name", ["bbfp4_2", "bfp4", "mxfp4", "mxfp6_e3m2", "mxint8"])
def test_calibration_lowers_the_error_on_unseen_inputs(name):
    mixing = torch.randn(70, 70) * torch.logspace(0, -2, 70)[:, None]
    seen, unseen = torch.randn(2, 1000, 70) @ mixing
    model = nn.Sequential(nn.Linear(70, 50), nn.Tanh(), nn.Linear(50, 20))
    plain, exact = copy.deepcopy(model), model(unseen)
    convert(plain, Emulation(weights_format=name))
    conversion = convert(model, Emulation(weights_format=name), calibration=seen)
    assert (model(unseen) - exact).square().mean() < 0.6 * (plain(unseen) - exact).square().mean()
    for index, blocks in conversion.weights().items():
        np.testing.assert_array_equal(blocks.dequantize(), model[int(index)].weight.detach())


@pytest.mark.parametrize("family", ["llama", "gpt2", "opt"])
def test_calibration_brings_a_language_model_closer_to_float(tiny_model, family):
    plain, calibrated = tiny_model(family), tiny_model(family)
    exact = plain(TOKENS).logits
    convert(plain, "bbfp3_1")
    convert(calibrated, "bbfp3_1", calibration=TOKENS)
    assert (calibrated(TOKENS).logits - exact).norm() < 0.9 * (plain(TOKENS).logits - exact).norm()


def test_calibration_shifts_loud_channels_down_after_a_norm(tmp_path):
    model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 40, bias=False), nn.Linear(40, 8))
    with torch.no_grad():
        model[0].weight[[3, 40]] = 64
        model[1].weight[:, [3, 40]] /= 64
    seen, unseen = torch.randn(2, 500, 64)
    plain, exact = copy.deepcopy(model), model(unseen)
    convert(plain, "bbfp4_2")
    save_tensors(tmp_path / "w", convert(model, "bbfp4_2", calibration=seen).weights())
    assert (model(unseen) - exact).norm() < 0.4 * (plain(unseen) - exact).norm()

    first, second = load_tensors(tmp_path / "w").values()
    assert np.flatnonzero(first.input_shifts).tolist() == [3, 40]
    assert not hasattr(second, "input_shifts")
    np.testing.assert_array_equal(first.dequantize(), model[1].weight.detach())
    x = model[0](unseen).detach()
    on_chip = Driver().chain(x.numpy(), [Layer(first), Layer(second, model[2].bias.detach())])
    np.testing.assert_allclose(on_chip, model(unseen), atol=1e-5)
    with pytest.raises(InputError, match="new chain"):
        Driver().chain(x.numpy(), [Layer(np.eye(64)), Layer(first)])


def test_calibration_on_zeros_is_plain_rounding():
    layer = nn.Linear(40, 8)
    expected = rounded(layer.weight, "bbfp4_2")
    convert(layer, "bbfp4_2", calibration=torch.zeros(3, 40))
    assert torch.equal(layer.weight, expected)


def test_calibration_needs_the_batch_axis_first():
    model = nn.Sequential(Calls(lambda x: x.transpose(0, 1)), nn.Linear(8, 8))
    with pytest.raises(InputError, match="first axis"):
        convert(model, "bfp4", calibration=torch.randn(3, 4, 8))


@pytest.mark.parametrize("family", ["llama", "gpt2", "opt"])
def test_calibration_finds_the_layers_that_join_the_residual(tiny_model, family, monkeypatch):
    joining, plain = [], calibration.round_with_feedback

    def spy(weight, inputs, emulation, drift):
        joining.append(drift is not None)
        return plain(weight, inputs, emulation, drift)

    monkeypatch.setattr(calibration, "round_with_feedback", spy)
    conversion = convert(tiny_model(family), "bfp4", calibration=TOKENS)
    assert (len(joining), sum(joining), joining[-1]) == (len(conversion.layers), 4, True)


def test_a_layer_takes_back_some_error_of_the_residual_that_it_joins():
    model = Calls(lambda x: model.coarse(x) + model.spare(x))
    model.coarse, model.spare = nn.Linear(16, 16), nn.Linear(16, 16)
    nn.init.zeros_(model.spare.weight)
    x = torch.randn(500, 16)
    exact, plain = model(x), rounded(model.coarse.weight, "bfp3") - model.coarse.weight
    convert(model, Emulation(weights_format="bfp3"), calibration=x)
    assert (model(x) - exact).norm() < 0.95 * (x @ plain.T).norm()
