"""One model as pull requests might leave it. Its keywords are the edits."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(
        self,
        act="gelu",
        order="ab",
        names="ab",
        width=16,
        eps=1e-5,
        base=1.0,
        limit=None,
        rate=0.0,
        pitch=1.0,
    ):
        super().__init__()
        for role in order:
            setattr(self, names["ab".index(role)], nn.Linear(width, width))
        setattr(self, f"norm_{names}", nn.LayerNorm(width, eps))
        self.register_buffer("table", base * torch.arange(width) / width, persistent=False)
        self.waves = nn.Parameter(torch.sin(pitch * torch.arange(width)), requires_grad=False)
        self.act, self.names, self.limit, self.drop = (
            act,
            names,
            limit,
            nn.Dropout(rate) if rate else nn.Identity(),
        )

    def forward(self, x):
        a, b = (getattr(self, name) for name in self.names)
        x = a(x if self.limit is None else x.clamp(-self.limit, self.limit)) + self.table + self.waves
        x = x * (1 + torch.erf(x / 2**0.5)) / 2 if self.act == "erf" else getattr(F, self.act)(x)
        return getattr(self, f"norm_{self.names}")(b(self.drop(x)))


def net(batch_size, draws=0, checkpoint=None, **edits):
    torch.rand(draws)
    model = Net(**edits)
    if checkpoint:
        model.load_state_dict(
            {
                name: checkpoint * torch.arange(each.numel()).sin().view_as(each)
                for name, each in model.state_dict().items()
            }
        )
    return model, torch.randn(batch_size, edits.get("width", 16))
