"""What the emulation tests share."""

import torch
from torch import nn

from blockspike import quantize

TOKENS = torch.randint(256, (8, 40), generator=torch.Generator().manual_seed(0))


class Calls(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def rounded(x, name, **options):
    return torch.from_numpy(quantize(x, name, **options).dequantize())


def distance(found, expected):
    return float(((found - expected).norm() / expected.norm()).detach())
