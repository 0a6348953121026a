"""The baselines' unit models give what their emulation assumes."""

import gfloat
import numpy as np
import pytest
from gfloat.formats import format_info_ocp_e5m2

from blockspike.golden.baselines import pes
from blockspike.golden.baselines.schemes import OLIVE_FLINT, OLIVE_INTEGERS
from blockspike.golden.linear import mac


def olive_codes(values, grid):
    """Pairs of 4-bit codes for values on the grid."""
    ranks = {
        size: k for sizes in (grid.normals, (0, *grid.outliers)) for k, size in enumerate(sizes)
    }
    codes = np.array([ranks[abs(x)] + 8 * (x < 0) for x in values.tolist()]).reshape(-1, 2)
    codes[(np.abs(values) > grid.normals[-1]).reshape(-1, 2)[:, ::-1]] = 0b1000
    return codes


def test_decoded_pairs_multiply_as_the_emulated_values_do():
    rng, values, elements = np.random.default_rng(0), [], []
    for grid in (OLIVE_FLINT, OLIVE_INTEGERS):
        values.append(
            grid.round(
                8
                * rng.standard_cauchy(
                    2048,
                ).astype(np.float32)
            )
        )
        assert set(np.abs(values[-1])) == {*grid.normals, *grid.outliers}
        beats = {"pair": olive_codes(values[-1], grid), "flint": np.full(1024, grid is OLIVE_FLINT)}
        elements.append(pes.decoder_model(pes.OliveDecoderSpec(), {"i": beats})["o"]["elements"])
    beats = {"a": elements[0].ravel(), "b": elements[1].ravel(), "last": np.arange(2048) % 32 == 31}
    y = mac.model(pes.OliveMacSpec().operands, {"i": beats})["o"]["y"]
    # An integer step is two of the grids' halves.
    assert (2 * y).tolist() == (values[0] * values[1]).reshape(-1, 32).sum(axis=1).tolist()


@pytest.mark.parametrize(("code", "weight"), [(0b0011, 3), (0b1111, -7)])
def test_the_fp8_pe_multiplies_every_finite_code(code, weight):
    a = np.concatenate([np.arange(124), 128 + np.arange(124)])
    beats = {"a": a, "b": np.full(248, code), "last": np.ones(248, bool)}
    y = mac.model(pes.OltronMacSpec(fp8=True).operands, {"i": beats})["o"]["y"]
    assert (y / 2**16 == weight * gfloat.decode_ndarray(format_info_ocp_e5m2, a)).all()
