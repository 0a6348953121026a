import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers import Conv1D
from transformers.activations import ACT2FN

from blockspike import InputError, quantize
from blockspike.golden.formats import Format
from blockspike.golden.linear.matmul import accumulate_products
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.models import Emulation, convert
from blockspike.sim_tests.tests.models.helpers import TOKENS, Calls, rounded

pytestmark = pytest.mark.usefixtures("seeded")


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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mxfp8_e4m3", {"scale_rule": "ceil"}),
        ("mxfp8_e5m2", {}),
        ("bfp5_s2", {"rotate": True}),
        ("bfp3_s3", {"rotate": True, "block_size": 16, "scale_rule": "nearest"}),
        ("mxfp4", {"rotate": True, "scale_rule": "search"}),
        ("int4", {"rotate": True, "activations_format": "mxint8", "weights_block_size": 64}),
    ],
)
def test_a_layer_gives_the_hardwares_product(name, options):
    layer, x = nn.Linear(75, 9, bias=False), torch.randn(20, 75)
    rule = options.get("scale_rule")
    inputs = Format.parse(
        options.get("activations_format", name),
        block_size=options.get("block_size"),
        rotate=options.get("rotate"),
    )
    own = Format.parse(name, block_size=options.get("weights_block_size", inputs.block_size))
    weights = quantize(layer.weight, own.weights_for(inputs), scale_rule=rule)
    expected = np.zeros((20, 9), np.float32)
    encoded = quantize(x, inputs, scale_rule="ceil" if rule == "search" else rule)
    accumulate_products(expected, encoded, weights)
    conversion = convert(layer, Emulation(name, **options))
    np.testing.assert_allclose(layer(x), expected, atol=2e-6)
    np.testing.assert_array_equal(conversion.weights()[""].codes, weights.codes)


def test_nvfp4_inputs_have_a_tensor_scale_a_row():
    layer, x = nn.Linear(40, 8, bias=False), torch.randn(3, 40) * torch.tensor([[1e-6], [1], [1e6]])
    expected = torch.stack([rounded(row, "nvfp4") for row in x]) @ rounded(layer.weight, "nvfp4").T
    convert(layer, "nvfp4")
    torch.testing.assert_close(layer(x), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w, b: functional.linear(x, w, b),
        lambda x, w, b: functional.linear(bias=b, weight=w.data, input=x),
        lambda x, w, b: x @ w.T + b,
        lambda x, w, b: torch.mm(x.type_as(w), w.float().t()) + b,
        lambda x, w, b: torch.addmm(b, x, w.transpose(0, 1)),
    ],
)
def test_weights_used_without_calling_their_layer(product):
    layer, x = nn.Linear(40, 40), torch.randn(20, 40)
    expected = rounded(x, "bfp2") @ rounded(layer.weight, "bfp2").T + layer.bias
    convert(model := Calls(lambda x: product(x, layer.weight, layer.bias), layer=layer), "bfp2")
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w,
        lambda x, w: functional.linear(x, w[:4]),
        lambda x, w: functional.linear(x, torch.cat([w, w])),
        lambda x, w: functional.linear(x, 2 * w),
        lambda x, w: torch.einsum("ti,oi->to", x, w),
    ],
)
def test_other_uses_of_quantised_weights_are_refused(product):
    layer = nn.Linear(8, 8)
    convert(model := Calls(lambda x: product(x, layer.weight), layer=layer), "bfp4")
    with pytest.raises(InputError, match="not the layer's own product"):
        model(torch.randn(3, 8))


def test_strided_tensors_give_what_their_copies_do():
    layer, x = nn.Linear(40, 24), torch.randn(80, 30, 2).permute(2, 1, 0)[..., ::2]
    layer.weight.data, layer.bias.data = torch.randn(80, 24).T[:, ::2], torch.randn(48)[::2]
    plain = copy.deepcopy(layer)
    expected = rounded(x, "bfp4") @ rounded(layer.weight, "bfp4").T + layer.bias
    convert(layer, "bfp4")
    torch.testing.assert_close(layer(x), expected)
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer(x[:1].expand(3, -1, -1))[2], expected[0])
    expected = plain(x)
    convert(plain, Emulation(nonlinear="bfp10"))
    torch.testing.assert_close(plain(x), expected)


def test_parts_of_a_model_called_by_themselves_are_emulated(tiny_model):
    model, seen = tiny_model("llama"), {}
    conversion = convert(model, Emulation("bfp4", attention=True, nonlinear="bfp4"))
    mlp = model.model.layers[0].mlp
    mlp.register_forward_hook(lambda _, args, output: seen.update(x=args[0], y=output))
    logits = model(TOKENS).logits
    whole = seen.copy()
    torch.testing.assert_close(model.lm_head(model.model(TOKENS).last_hidden_state), logits)
    assert torch.equal(mlp(whole["x"]), whole["y"])
    assert conversion.calls == {"attention": 4, "softmax": 4, "silu": 5}


def test_a_buffer_refilled_through_numpy_is_quantised_again():
    layer, buffer = nn.Linear(8, 8, bias=False), np.ones((2, 8), np.float32)
    x = torch.from_numpy(buffer)
    model = Calls(lambda: (layer(x), np.negative(buffer, buffer), layer(x)), layer=layer)
    convert(model, "bfp4")
    before, _, after = model()
    assert torch.equal(after, -before)


def test_the_head_is_quantised_on_request_and_its_embedding_is_not(tiny_model):
    model = tiny_model("llama")
    table = model.lm_head.weight.detach().clone()
    assert convert(model, Emulation("bfp4", head=True)).layers[-1] == "lm_head"
    assert torch.equal(model.lm_head.weight, rounded(table, "bfp4"))
    assert torch.equal(model.model.embed_tokens.weight, table)


def test_a_norm_with_gains_for_each_head_is_no_projection(tiny_model):
    assert len(convert(tiny_model("cohere"), "bfp4").layers) == 14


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
        ("silu", Calls(lambda x: x * torch.sigmoid(x))),
        ("gelu", nn.GELU()),
        *(("gelu", ACT2FN[name]) for name in ("gelu_python", "gelu_python_tanh", "gelu_fast")),
    ],
)
def test_nonlinear_functions_are_the_units_bit_for_bit(name, function, module):
    x, model = torch.randn(5, 37) * 4, copy.deepcopy(module)
    convert(model, Emulation(nonlinear=name))
    expected = evaluate(function, x.numpy(), NonlinearSpec(format=name))
    np.testing.assert_array_equal(model(x), expected)


@pytest.mark.parametrize(
    ("family", "activation"), [("llama", "silu"), ("gpt2", "gelu"), ("bloom", "gelu")]
)
def test_nonlinear_functions_together_and_singly(tiny_model, family, activation):
    exact = tiny_model(family)(TOKENS).logits
    for only in (None, "softmax", activation):
        model = tiny_model(family)
        conversion = convert(model, Emulation(nonlinear="bbfp10_5", only=only))
        assert 0 < (model(TOKENS).logits - exact).abs().max() < 0.1
        names = [only] if only else ["softmax", activation]
        assert conversion.calls == dict.fromkeys(names, 2)


def test_quick_gelu_is_the_units_silu():
    x, model = torch.randn(5, 37) * 4, ACT2FN["quick_gelu"]
    convert(model, Emulation(nonlinear="bfp6", only="gelu"))
    silu = evaluate("silu", 1.702 * x, NonlinearSpec(format="bfp6"))
    np.testing.assert_allclose(model(x), silu.astype(float) / 1.702, rtol=1e-6)


@pytest.mark.parametrize(
    "gelu",
    [
        lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2,
        lambda x: x * (1 + torch.tanh(0.7979 * (x + 0.044715 * x**3))) / 2,
        lambda x: x * torch.sigmoid(1.702 * x),
    ],
)
def test_gelu_spelled_out_in_place_is_refused(gelu):
    convert(model := Calls(gelu), Emulation(nonlinear="bfp10"))
    with pytest.raises(InputError, match="spells GELU out"):
        model(torch.randn(4))


def test_a_router_picks_experts_by_their_scores_when_their_probabilities_tie():
    convert(router := Calls(lambda x: x.softmax(-1).topk(2)), Emulation(nonlinear="bbfp10_5"))
    scores = torch.tensor([[1, 3e-5, 2e-5, 1e-5], [1, 1e-5, 3e-5, 2e-5], [1, 2e-5, 1e-5, 3e-5]])
    shares = evaluate("softmax", scores)
    assert len(set(shares[:, 1:].flat)) == 1
    assert router(scores).indices.tolist() == [[0, 1], [0, 2], [0, 3]]
    np.testing.assert_array_equal(router(scores).values, shares[:, :2])


@pytest.mark.parametrize(
    ("name", "options"),
    [("bfp5_s2", {"rotate": True}), ("bfp4", {"rotate": True, "block_size": 16}), ("nvfp4", {})],
)
def test_layer_errors_are_those_of_the_operands(name, options):
    layer, x = nn.Linear(64, 50), torch.randn(1, 64)
    weight = layer.weight.detach().clone()
    conversion = convert(layer, Emulation(name, **options), measure_errors=True)
    layer(x)
    errors = {
        "weights": layer.weight.detach() - weight,
        "activations": rounded(x, name, **options) - x,
    }
    for operand, figures in conversion.errors()[""].items():
        assert figures["error_variance"] == pytest.approx(
            errors[operand].square().mean().item(), rel=1e-3
        )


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
