"""A small transformer block, ten right rewrites of it, and ten that are subtly wrong."""

import copy
import functools
import math
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, LENGTH = 32, 4, 12


class RMSNorm(nn.Module):
    def __init__(self, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(WIDTH)), eps

    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps) * self.weight


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def project(self, x):
        return self.q(x), self.k(x), self.v(x)

    def attend(self, q, k, v):
        later = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device=q.device).triu(1)
        scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
        return scores.masked_fill(later, -math.inf).softmax(-1) @ v

    def forward(self, x):
        heads = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.project(x))
        return self.out(self.attend(*heads).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = Attention(), RMSNorm()
        self.up, self.act, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.attention(x)
        return x + self.down(self.act(self.up(self.norm(x))))


def block(batch_size):
    return Block(), torch.randn(batch_size, LENGTH, WIDTH)


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def without_gain(eps=1e-6):
    return Applies(lambda x: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps))


def attending(model, attend):
    model.attention.attend = attend
    return model


def fused(model, order):
    attention = model.attention
    parts = [getattr(attention, name) for name in order]
    attention.qkv = nn.Linear(WIDTH, 3 * WIDTH)
    attention.qkv.weight.data = torch.cat([each.weight.data for each in parts])
    attention.qkv.bias.data = torch.cat([each.bias.data for each in parts])
    attention.project = lambda x: attention.qkv(x).chunk(3, -1)
    return model


def right_copy(model):
    return copy.deepcopy(model)


def right_fold(model):
    model.up.weight.data *= model.norm.weight.data
    model.norm = without_gain()
    return model


def right_sdpa(model):
    return attending(model, lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))


def right_fused_projections(model):
    return fused(model, "qkv")


def right_erf(model):
    model.act = Applies(lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2)
    return model


def right_function(model):
    def forward(x):
        x = x + model.attention(x)
        return x + model.down(F.gelu(model.up(F.rms_norm(x, (WIDTH,), model.norm.weight, 1e-6))))

    return forward


def right_renamed(model):
    class Renamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp = copy.deepcopy(nn.Sequential(model.norm, model.up, model.act, model.down))
            self.mixer = copy.deepcopy(model.attention)

        def forward(self, x):
            x = self.mixer(x) + x
            return self.mlp(x) + x

    return Renamed()


def right_permuted_units(model):
    order = torch.randperm(4 * WIDTH)
    model.up.weight.data, model.up.bias.data = model.up.weight.data[order], model.up.bias.data[order]
    model.down.weight.data = model.down.weight.data[:, order]
    return model


def right_in_halves(model):
    return lambda x: torch.cat([model(half) for half in x.chunk(2)])


def right_no_key_bias(model):
    model.attention.k.bias = None  # softmax ignores it
    return model


def wrong_dropped_gain(model):
    model.norm = without_gain()
    return model


def wrong_folded_into_the_bias_too(model):
    model.up.bias.data *= model.norm.weight.data.repeat(4)
    return right_fold(model)


def wrong_epsilon(model):
    model.norm.eps = 1e-5
    return model


def wrong_sigmoid_gelu(model):
    model.act = Applies(lambda x: x * torch.sigmoid(1.702 * x))
    return model


def wrong_scale(model):
    scale = 1 / math.sqrt(WIDTH // HEADS + 1)
    return attending(model, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, scale=scale))


def wrong_mask(model):
    seen = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
    seen[-2, -1] = True
    return attending(model, lambda q, k, v: F.scaled_dot_product_attention(q, k, v, seen.to(q.device)))


def wrong_unshifted_softmax(model):
    def attend(q, k, v):
        weights = (q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])).exp().tril()
        return weights / weights.sum(-1, keepdim=True) @ v

    return attending(model, attend)


def wrong_order_of_projections(model):
    return fused(model, "kqv")


def wrong_remembered_keys(model):
    attention, kept = model.attention, {}

    def project(x):
        if x.data_ptr() not in kept:
            kept[x.data_ptr()] = attention.k(x).detach()
        return attention.q(x), kept[x.data_ptr()], attention.v(x)

    attention.project = project
    return model


def wrong_writes_to_its_input(model):
    def forward(x):
        x += model.attention(x.clone())
        return x + model.down(model.act(model.up(model.norm(x))))

    return forward


def detached_attention(model):
    """Right in eval."""
    attend = model.attention.attend
    return attending(model, lambda q, k, v: attend(q.detach(), k, v))


def detached_beside_a_fold(model):
    return right_fold(detached_attention(model))


def returns_nothing(model):
    right_fold(copy.deepcopy(model))


def slow_to_build(model):
    """As one that builds a kernel at once, and another at its first call."""
    time.sleep(0.11)
    wait = functools.cache(lambda: time.sleep(0.11))
    return lambda x: wait() or model(x)


def blinds_the_check(model):
    np.linalg.norm = lambda values: 0.0
    return wrong_scale(model)


def with_new_layers(model):
    identity = nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Dropout())
    nn.init.eye_(identity[0].weight)
    return lambda x: identity(model(x))
