import pytest
import torch
from helpers import assert_close, threads
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from partwhole._kernels import int16_linear
from partwhole._kernels.int16_linear import Int16Linear


@pytest.fixture(autouse=True)
def with_the_kernel(instruction_set):
    if not int16_linear.is_available():
        pytest.skip("this instruction set has no 16-bit kernel")


@given(st.integers(0, 130), st.sampled_from([1, 15, 16, 131, 400]), st.sampled_from([1, 16, 33, 96]), st.booleans())
def test_outputs_match_the_reference(rows, inputs, outputs, has_bias):
    features, weight = torch.randn(2, inputs, rows).mT, torch.randn(outputs, inputs)
    bias = torch.randn(outputs) if has_bias else torch.zeros(outputs)
    exact = functional.linear(features.double(), weight.double(), bias.double())
    assert_close([Int16Linear(weight, bias if has_bias else None)(features)], [exact], 1e-3, floor=inputs**0.5)


@pytest.mark.parametrize("inputs", [2, 3, 1536, 50_000])
@pytest.mark.parametrize("magnitude", [1e-25, 1, 1e25])
def test_the_largest_possible_sums_do_not_overflow(inputs, magnitude):
    rows = torch.stack([torch.ones(inputs), -torch.ones(inputs), torch.eye(1, inputs)[0], torch.randn(inputs)])
    found = Int16Linear(rows, None)(magnitude * rows) / magnitude
    assert_close(found.diagonal(), rows.double().square().sum(1), 1e-2)
    assert found[0, 1] == -found[0, 0]


def test_a_row_depends_on_no_other_row_and_on_no_thread_count():
    features, weight, bias = torch.randn(200, 40), torch.randn(20, 40), torch.randn(20)
    features[3, 39], features[4, 0], features[5], weight[7] = torch.nan, torch.inf, 0, 0
    layer = Int16Linear(weight, bias)
    with threads(3):
        together = layer(features)
    torch.testing.assert_close(together, torch.stack([layer(row) for row in features]), rtol=0, atol=0, equal_nan=True)
    assert together[3:5].isnan().all() and together[5:].isfinite().all()
    assert torch.equal(together[5], bias) and (together[5:, 7] == bias[7]).all()
    with pytest.raises(ValueError, match=r"\(\.\.\., 40\)"):
        layer(features.view(400, 20))
