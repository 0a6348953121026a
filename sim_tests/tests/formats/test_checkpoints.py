"""NVFP4, MXFP4 and MXFP8 against torchao, and its bytes read in the published layouts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from blockspike import InputError, load_tensors, quantize
from blockspike.golden.store import load_layer

mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

X = torch.from_numpy(np.random.default_rng(0).standard_t(3, (48, 128)).astype(np.float32))
MX = mx.MXTensor.to_mx(X, torch.float4_e2m1fn_x2)
NV = nv.NVFP4Tensor.to_nvfp4(X, per_tensor_scale=nv.per_tensor_amax_to_scale(X.abs().max()))
MX_CODES, MX_SCALES, NV_CODES = (t.view(torch.uint8) for t in (MX.qdata, MX.scale, NV.qdata))
MODEL_OPTIMIZER = {
    "w.weight": NV_CODES,
    "w.weight_scale": NV.scale,
    "w.weight_scale_2": NV.per_tensor_scale,
}


def test_nvfp4_agrees_with_torchao():
    t = quantize(X, "nvfp4")
    assert t.tensor_scale == NV.per_tensor_scale.item()
    assert_array_equal(t.scales, NV.scale.view(torch.uint8))
    assert_allclose(t.dequantize(), NV.dequantize(torch.float32), rtol=2e-7)


@pytest.mark.parametrize(("rule", "mode"), [("floor", "FLOOR"), ("ceil", "RCEIL")])
@pytest.mark.parametrize(
    ("name", "kind"), [("mxfp8_e4m3", "float8_e4m3fn"), ("mxfp8_e5m2", "float8_e5m2")]
)
def test_mxfp8_agrees_with_torchao(name, kind, rule, mode):
    theirs = mx.MXTensor.to_mx(X, getattr(torch, kind), 32, mx.ScaleCalculationMode[mode])
    t = quantize(X, name, scale_rule=rule)
    assert_array_equal(t.scales, theirs.scale.view(torch.uint8))
    assert_array_equal(t.dequantize(), theirs.dequantize(torch.float32))


@pytest.mark.parametrize(
    ("oracle", "arrays"),
    [
        (MX, {"w.blocks": MX_CODES.reshape(48, 4, 16), "w.scales": MX_SCALES}),
        (MX, {"w_blocks": MX_CODES.reshape(48, 4, 16), "w_scales": MX_SCALES}),
        (MX, {"w.weight_packed": MX_CODES, "w.weight_scale": MX_SCALES}),
        (NV, MODEL_OPTIMIZER),
        (
            NV,
            {
                "w.weight_packed": NV_CODES,
                "w.weight_scale": NV.scale,
                "w.weight_global_scale": 1 / NV.per_tensor_scale.reshape(1),
            },
        ),
    ],
    ids=["gpt-oss", "transformers", "compressed mxfp4", "model optimizer", "compressed nvfp4"],
)
def test_published_layouts_keep_their_codes(oracle, arrays, tmp_path):
    for shard, (name, array) in enumerate(arrays.items()):
        save_file(
            {name: array, f"norm{shard}.weight": X.bfloat16()}, tmp_path / f"{shard}.safetensors"
        )
    ((name, t),) = load_tensors(tmp_path).items()
    assert name == "w"
    assert_array_equal(t.codes[:, 0::2] | t.codes[:, 1::2] << 4, oracle.qdata.view(torch.uint8))
    assert (t.codes == 8).any()  # a negative zero, which our encoder would not write
    assert_allclose(t.dequantize(), oracle.dequantize(torch.float32), rtol=3e-7)


def test_one_expert_of_a_stack(tmp_path):
    path = tmp_path / "model.safetensors"
    stack = {"w_blocks": MX_CODES.reshape(3, 16, 4, 16), "w_scales": MX_SCALES.reshape(3, 16, 4)}
    save_file(stack, path)
    assert_array_equal(load_layer(path, "w[2]").dequantize(), MX.dequantize(torch.float32)[32:])
    for layer in (None, "w", "w[3]"):
        with pytest.raises(InputError, match="stack"):
            load_layer(path, layer)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"w.weight_scale_2": None}, "another shard"),
        ({"w.weight_scale_2": torch.ones(2)}, "one positive"),
        ({"w.weight_scale_2": torch.zeros(1)}, "one positive"),
        ({"w.weight_scale": NV.scale[:, :4].contiguous()}, "one scale for each 8 bytes"),
        ({"w.weight_scale": (-NV.scale.float()).to(NV.scale.dtype)}, "negative"),
        ({"w.pre_quant_scale": torch.ones(128)}, "pre_quant_scale"),
    ],
)
def test_what_would_be_misread_is_refused(change, cause, tmp_path):
    arrays = {name: x for name, x in (MODEL_OPTIMIZER | change).items() if x is not None}
    save_file(arrays, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=cause):
        load_tensors(tmp_path / "model.safetensors")


def test_pytorch_tensors_are_everyday_inputs():
    x = X.bfloat16()
    wanted = quantize(x.float().numpy(), "bfp9").dequantize()
    parameter = torch.nn.Parameter(x.float())
    for given in (x, parameter, parameter * 1, list(x), x.T.contiguous().T, x.double()):
        assert_array_equal(quantize(given, "bfp9").dequantize(), wanted)
    for bad in (X.to_sparse(), X.to("meta"), X.cfloat()):
        with pytest.raises(InputError):
            quantize(bad)
