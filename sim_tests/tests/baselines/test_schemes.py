"""Olive and Oltron-style rounding against plain loops written from their descriptions."""

import gfloat
import numpy as np
import pytest
from gfloat.formats import format_info_ocp_e5m2

from blockspike import InputError
from blockspike.golden.baselines.schemes import OLIVE_INTEGERS, Olive, Oltron, find_scheme

# With an integer step of 4.
INTEGERS, FLINT = [0, 4, 8, 12, 16, 20, 24, 28], [0, 2, 4, 6, 8, 12, 16, 32]
OUTLIERS = [48, 64, 96, 128, 192, 256, 384]


def olive(row, normals, largest):
    scale, sizes = largest / normals[-1], np.array(normals + OUTLIERS)
    q = np.sign(row) * sizes[np.abs(np.abs(row / scale)[..., None] - sizes).argmin(-1)]
    for k in range(0, row.shape[-1] - 1, 2):
        first, second = np.abs(q[..., k]) > 32, np.abs(q[..., k + 1]) > 32
        q[..., k], q[..., k + 1] = q[..., k] * (first | ~second), q[..., k + 1] * ~first
    return q * scale


def least_error(x, normals):
    level = abs(x.mean()) + 3 * x.std()
    return min(((olive(x, normals, r / 100 * level) - x) ** 2).sum() for r in range(75, 250, 2))


def test_an_outlier_takes_its_partner_s_place():
    units = np.array([3.1, -13.2, 5, -100, 30, 500, 19.1, 4, 18.9], np.float32)
    assert OLIVE_INTEGERS.round(units).tolist() == [4, -14, 0, -96, 32, 0, 24, 0, 14]
    assert np.isnan(OLIVE_INTEGERS.round(np.array([np.nan, np.inf], np.float32))).all()


@pytest.mark.parametrize("tails", [1.5, 30])
def test_olive_finds_the_least_error(tails):
    x = np.random.default_rng(0).standard_t(tails, (4, 45)).astype(np.float32)
    by_row = min(sum(least_error(row, grid) for row in x) for grid in (INTEGERS, FLINT))
    assert ((Olive().round_weights(x) - x) ** 2).sum() == pytest.approx(by_row, rel=1e-3)
    x = np.random.default_rng(1).standard_t(tails, (300, 9)).astype(np.float32)
    whole = min(least_error(x, grid) for grid in (INTEGERS, FLINT))
    assert ((Olive().fit_inputs(x)(x) - x) ** 2).sum() == pytest.approx(whole, rel=1e-3)


def test_oltron_keeps_loud_channels_in_fp8_on_the_same_scale():
    x = np.random.default_rng(2).standard_normal((50, 40)).astype(np.float32)
    x[:, [7, 22]] *= 300
    y = Oltron().fit_inputs(x)(x)
    quiet = np.delete(y, [7, 22], axis=1)
    steps = np.abs(quiet).max(axis=1, keepdims=True) / 7
    np.testing.assert_allclose(quiet / steps, np.rint(quiet / steps), atol=1e-5)
    assert np.abs(quiet - np.delete(x, [7, 22], axis=1)).mean() < 0.1
    wanted = gfloat.round_ndarray(format_info_ocp_e5m2, x[:, [7, 22]] / steps.astype(float))
    np.testing.assert_allclose(y[:, [7, 22]], wanted * steps, rtol=1e-5)


def test_oltron_clips_weights_where_that_loses_least():
    x = np.random.default_rng(3).standard_t(4, (6, 200)).astype(np.float32)
    steps = np.abs(x).max(axis=1)[:, None] / 7 * np.arange(20, 101, 2)[:, None, None] / 100
    least = ((np.rint(x / steps).clip(-7, 7) * steps - x) ** 2).sum(axis=2).min(axis=0)
    np.testing.assert_allclose(((Oltron().round_weights(x) - x) ** 2).sum(1), least, rtol=1e-3)


@pytest.mark.parametrize("scheme", [Olive(), Oltron(0), Oltron(50)])
def test_zeros_stay_zeros(scheme):
    zeros = np.zeros((3, 5), np.float32)
    for result in (scheme.round_weights(zeros), scheme.fit_inputs(zeros)(zeros)):
        np.testing.assert_array_equal(result, zeros, strict=True)


def test_names():
    assert [str(find_scheme(name)) for name in ("OliVe", "oltron_5", "oltron_10", "bfp4")] == (
        ["olive", "oltron", "oltron_10", "None"]
    )
    for name in ("oltron_51", "oltron_2.5", "oltron_"):
        with pytest.raises(InputError, match="whole percent"):
            find_scheme(name)


def test_layers_are_fitted_to_the_float_model():
    torch = pytest.importorskip("torch")
    from blockspike.models.baselines import fit_layers
    from blockspike.models.projections import find_projections

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 6), torch.nn.Linear(6, 4))
    x, before = torch.randn(3, 20, 8), model[1].weight.detach().numpy().copy()
    hidden = model[0](x).detach().numpy()
    rounders = fit_layers(Olive(), model, find_projections(model), x)
    assert np.array_equal(model[1].weight.detach().numpy(), Olive().round_weights(before))
    assert np.array_equal(rounders["1"](hidden), Olive().fit_inputs(hidden.reshape(-1, 6))(hidden))
