import copy

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

from blockspike import Driver, InputError, Layer, load_tensors, save_tensors
from blockspike.models import Emulation, calibration, convert
from blockspike.models.gptq import spread_errors, upper_factor
from blockspike.sim_tests.tests.models.helpers import TOKENS, Calls, distance, rounded

pytestmark = pytest.mark.usefixtures("seeded")


def test_error_feedback_gives_each_weight_its_best_value_given_those_before():
    inputs, exact = torch.randn(400, 70) @ torch.randn(70, 70), 3 * torch.randn(70, 2).double()
    covariance = (inputs.T @ inputs).double() + torch.eye(70)
    moved = spread_errors(exact, upper_factor(covariance, torch.arange(70)), torch.round)
    for i in (1, 30, 69):
        pull = covariance[i:, :i] @ (exact - moved.round())[:i]
        torch.testing.assert_close(
            moved[i], exact[i] + torch.linalg.solve(covariance[i:, i:], pull)[0]
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("bbfp4_2", "mxfp4", "mxint8", "mxfp8_e5m2", "nvfp4", "e3m0_s1")),
        ("bfp3_s3", {"rotate": True, "block_size": 16, "scale_rule": "nearest"}),
        ("nvfp4", {"rotate": True}),
        ("int4", {"rotate": True, "activations_format": "bfp12", "weights_block_size": 128}),
        ("bfp4", {"rotate": True, "activations_format": "bfp12", "weights_block_size": 8}),
    ],
)
def test_calibration_lowers_the_error_on_unseen_inputs(name, options):
    mixing = torch.randn(70, 70) * torch.logspace(0, -2, 70)[:, None]
    seen, unseen = torch.randn(2, 1000, 70) @ mixing
    model = nn.Sequential(nn.Linear(70, 50), nn.Tanh(), nn.Linear(50, 20))
    plain, exact = copy.deepcopy(model), model(unseen)
    convert(plain, Emulation(weights_format=name, **options))
    conversion = convert(model, Emulation(weights_format=name, **options), calibration=seen)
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
    nn.init.zeros_(layer.weight[:2])
    expected = rounded(layer.weight, "mxfp4")
    convert(layer, Emulation("mxfp4", scale_rule="floor"), calibration=torch.zeros(3, 40))
    assert torch.equal(layer.weight, expected)


def test_searching_scales_with_feedback_beats_a_fixed_rule():
    x, errors = torch.randn(2000, 64) @ torch.randn(64, 64), []
    exact = (layer := nn.Linear(64, 100))(x)
    for rule in ("nearest", None):
        model = copy.deepcopy(layer)
        convert(model, Emulation(weights_format="bfp3_s3", scale_rule=rule), calibration=x)
        errors.append(distance(model(x), exact))
    assert errors[1] < 0.97 * errors[0]


@pytest.mark.parametrize(
    "given",
    [
        Tensor.numpy,
        Tensor.bfloat16,
        Tensor.double,
        Tensor.tolist,
        nn.Parameter,
        lambda x: list(x.split(30)),
        list,
    ],
)
def test_calibration_takes_everyday_inputs(given):
    layer, x = nn.Linear(16, 8), (torch.randn(50, 16) @ torch.randn(16, 16)).bfloat16().float()
    convert(expected := copy.deepcopy(layer), "bfp3", calibration=x)
    convert(layer, "bfp3", calibration=given(x))
    assert torch.equal(layer.weight, expected.weight)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([], "empty"),
        ("words", "real numbers"),
        (torch.ones(3, 5), "cannot run"),
        ([torch.ones(3, 16), torch.ones(3, 5)], "differ in shape"),
    ],
)
def test_unusable_calibration_batches(batch, message):
    with pytest.raises(InputError, match=message):
        convert(nn.Linear(16, 8), "bfp3", calibration=batch)


def test_weights_used_without_calling_their_layer_are_calibrated():
    layer, x = nn.Linear(16, 8), torch.randn(50, 16) @ torch.randn(16, 16)
    convert(expected := copy.deepcopy(layer), "bfp3", calibration=x)
    convert(Calls(lambda x: functional.linear(x, layer.weight), layer=layer), "bfp3", calibration=x)
    assert torch.equal(layer.weight, expected.weight)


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
