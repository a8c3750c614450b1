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


class Transformer(nn.Module):
    """A small ViT, with a class token and attention written out."""

    def __init__(self, width=32, heads=2):
        super().__init__()
        self.heads = heads
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token, self.places = (nn.Parameter(0.02 * torch.randn(1, length, width)) for length in (1, 50))
        self.norm, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.output = nn.Linear(50 * width, 64, bias=False)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(images.shape[0], -1, -1), tokens], 1) + self.places
        query, key, value = (
            self.mix(self.norm(tokens)).reshape(tokens.shape[0], 50, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        )
        tokens = tokens + ((query @ key.transpose(2, 3) / 4).softmax(-1) @ value).transpose(1, 2).flatten(2)
        return self.output((tokens + self.mlp(tokens)).flatten(1))


@pytest.fixture
def transformer():
    torch.manual_seed(0)
    return Transformer().eval()
