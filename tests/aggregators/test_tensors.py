"""The rules on PyTorch tensors."""

import numpy as np
import pytest

from fastlrmr import aggregators

torch = pytest.importorskip("torch")


def create_networks(dtype):
    torch.manual_seed(0)
    networks = [
        torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)) for _ in range(5)
    ]
    for index, network in enumerate(networks):
        for _ in range(index):
            network(torch.randn(6, 3))
    return [network.to(dtype) for network in networks]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_the_mean_of_state_dicts_loads_into_the_network(dtype):
    networks = create_networks(dtype)
    states = [network.state_dict() for network in networks]
    weights = torch.arange(1, 6)
    result = aggregators.Mean()(states, weights=weights)
    assert (type(result), result._metadata) == (type(states[0]), states[0]._metadata)
    for key, tensor in result.items():
        stack = torch.stack([state[key] for state in states]).double()
        expected = torch.tensordot(weights.double() / 15, stack, 1).to(dtype)
        torch.testing.assert_close(tensor, torch.tensor(2) if "tracked" in key else expected)
    networks[0].load_state_dict(result)


def test_parameters_that_require_gradients_give_detached_tensors():
    layers = [list(network.parameters()) for network in create_networks(torch.bfloat16)]
    result = aggregators.CoordinateMedian()(layers)
    for tensor, originals in zip(result, zip(*layers, strict=True), strict=True):
        assert not tensor.requires_grad
        assert torch.equal(tensor, torch.stack(originals).median(0).values)
        assert tensor.dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("convert", [lambda stack: stack, list, torch.conj, torch.Tensor.to_sparse])
def test_a_stack_of_tensors_gives_a_tensor(dtype, convert):
    torch.manual_seed(0)
    points = convert(torch.randn(3, 2, 4, dtype=dtype))
    expected = torch.stack([point.to_dense() for point in points]).mean(0)
    torch.testing.assert_close(aggregators.Mean()(points), expected)


def test_the_result_shares_no_memory_with_an_update():
    states = [{"weight": torch.ones(2, dtype=torch.float64), "count": torch.tensor([1])}]
    for tensor in aggregators.Krum()(states).values():
        tensor.zero_()
    np.testing.assert_array_equal(torch.cat(list(states[0].values())), 1)
