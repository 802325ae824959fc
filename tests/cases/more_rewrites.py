"""Rewrites of the block in rewrites.py whose faults are hard to place."""

import torch
from rewrites import Applies, right_fold, right_permuted_units, right_renamed, wrong_scale
from torch import nn


def wrong_after_a_fold(model):
    """No module encloses the fold, and only `up` makes it good."""
    model.down.bias.data *= 1.5
    return right_fold(model)


def wrong_beside_permuted_units(model):
    model = right_permuted_units(model)
    model.register_forward_hook(lambda module, inputs, output: output * 1.01)
    return model


def wrong_and_renamed(model):
    return right_renamed(wrong_scale_in_a_class(model))


def wrong_scale_in_a_class(model):
    class Louder(type(model.attention)):
        def attend(self, q, k, v):
            return super().attend(q * 1.1, k, v)

    model.attention.__class__ = Louder
    return model


def wrong_and_compiled(model):
    return torch.compile(wrong_scale(model), backend="eager")


def wrong_in_a_wrapper(model):
    model.up = nn.Sequential(model.up, Applies(lambda x: x * 1.01))
    return model


def wrong_in_a_function(model):
    def forward(x):
        x = x + model.attention(x)
        return x + model.down(model.up(model.norm(x)).relu())

    return forward


def wrong_in_halves(model):
    return lambda x: torch.cat([model(half) for half in reversed(x.chunk(2))])


def raises_in_a_layer(model):
    model.act = Applies(lambda x: x.view(7, -1))
    return model


def slow_activation(model):
    def activation(x):
        for _ in range(60):
            x = x.neg().neg()
        return nn.functional.gelu(x)

    model.act = Applies(activation)
    return model
