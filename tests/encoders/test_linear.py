from unittest import mock

import pytest
import torch
from torch import nn

from torchrl_explore.encoders import linear as products
from torchrl_explore.encoders.linear import linear


def derivatives(function, rows, weight, bias):
    """The output, its gradients and theirs."""
    inputs = [value for value in (rows, weight, bias) if value is not None]
    output = function(rows, weight, bias)
    first = torch.autograd.grad(output.tanh().mean(), inputs, create_graph=True)
    return output, first, torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(("shape", "stride", "biased"), [((600,), 1, True), ((40, 15), 2, True), ((600,), 2, False)])
def test_a_large_product_equals_torchs(shape, stride, biased, monkeypatch):
    monkeypatch.setattr(products, "ONEDNN_PAYS", True)
    rows = torch.randn(*shape, 96 * stride)[..., ::stride].requires_grad_()
    weight = (torch.randn(80, 96 * stride) / 10)[:, ::stride].requires_grad_()
    bias = torch.randn(80, requires_grad=True) if biased else None
    with mock.patch.object(products, "onednn_linear", wraps=products.onednn_linear) as onednn:
        ours = derivatives(linear, rows, weight, bias)
    assert onednn.call_count >= 3
    for actual, expected in zip(ours, derivatives(nn.functional.linear, rows, weight, bias), strict=True):
        torch.testing.assert_close(actual, expected, atol=1e-5 if actual is ours[0] else 1e-8, rtol=1e-3)


def test_it_works_under_vmap_autocast_and_in_float64():
    rows, weights = torch.randn(600, 96), torch.randn(2, 80, 96)
    torch.testing.assert_close(torch.vmap(linear, (None, 0))(rows, weights), rows @ weights.mT, atol=1e-4, rtol=1e-4)
    assert linear(rows.double(), weights[0].double()).dtype == torch.float64
    with torch.autocast("cpu", torch.bfloat16):
        assert linear(rows, weights[0]).dtype == torch.bfloat16
