import pytest
import torch
from torch import nn


@pytest.fixture
def pixels():
    """Three smooth pictures whose channels differ: N x 3 x 112 x 112, uint8."""
    coarse = torch.rand(3, 3, 7, 7, generator=torch.Generator().manual_seed(0))
    return (nn.functional.interpolate(coarse, 112, mode="bilinear") * 255).byte()


@pytest.fixture
def unsettle():
    """Give each batch norm and PReLU values of its own, as training would. Fresh ones hide a mix-up."""
    torch.manual_seed(0)

    @torch.no_grad()
    def apply(network):
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.running_mean.normal_(0, 0.05)
                layer.running_var.uniform_(0.3, 0.6)
                if layer.affine:
                    layer.weight.uniform_(0.7, 1.3)
                    layer.bias.normal_(0, 0.05)
            elif isinstance(layer, nn.PReLU):
                layer.weight.uniform_(-0.2, 0.6)
        return network.eval()

    return apply
