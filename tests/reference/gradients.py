"""Writes gradients.json with PyTorch: python tests/reference/gradients.py

The loss of each expression is the sum of the sines of its elements, over two rows.
"""

import json
from pathlib import Path

import torch
from torch import linalg
from torch.nn.functional import logsigmoid


def positive(m):
    return m @ m.T + torch.eye(3)


POSITIVE = "(matmul(m, t(m)) + identity(3))"
# Each takes the number x, the vectors u and v, and the matrix m.
EXPRESSIONS = {
    "+u + v - x * m / (v * v + 1) - -u": lambda x, u, v, m: u + v - x * m / (v * v + 1) + u,
    "u % (v * v + 0.3) + x % 0.3": lambda x, u, v, m: u.fmod(v * v + 0.3) + x.fmod(0.3),
    "pow(u, 2) + power(abs(v) + 1, x) + u ** 3 + 2 ^ v": lambda x, u, v, m: (
        u**2 + (v.abs() + 1) ** x + u**3 + 2**v
    ),
    "greatest(m, u) + least(x, v) + if_else(u > 0, v, m)": lambda x, u, v, m: (
        torch.maximum(m, u) + torch.minimum(x, v) + torch.where(u > 0, v, m)
    ),
    "sqrt(abs(u)) + cbrt(exp(v)) + ln(abs(x)) + log(3 + sin(u), 2 + cos(v))": lambda x, u, v, m: (
        u.abs().sqrt() + (v / 3).exp() + x.abs().log() + (2 + v.cos()).log() / (3 + u.sin()).log()
    ),
    "log2(u * u + 1) + log10(exp(v)) + log(x * x + 1) + degrees(radians(u))": lambda x, u, v, m: (
        (u * u + 1).log2() + v.exp().log10() + (x * x + 1).log10() + u
    ),
    "tan(sigmoid(u)) + cot(sigmoid(x) + 1) + atan(v) + atan2(u, x)": lambda x, u, v, m: (
        u.sigmoid().tan() + 1 / (x.sigmoid() + 1).tan() + v.atan() + u.atan2(x)
    ),
    "log_sigmoid(u) + log_sigmoid(x) + log_sigmoid(v * 2000) / 2000": lambda x, u, v, m: (
        logsigmoid(u) + logsigmoid(x) + logsigmoid(v * 2000) / 2000
    ),
    "asin(tanh(u) / 2) + acos(tanh(x) / 2) + atanh(sin(v) / 2)": lambda x, u, v, m: (
        (u.tanh() / 2).asin() + (x.tanh() / 2).acos() + (v.sin() / 2).atanh()
    ),
    "sinh(u) + asinh(x) + acosh(cosh(v) + 1) + relu(m)": lambda x, u, v, m: (
        u.sinh() + x.asinh() + (v.cosh() + 1).acosh() + m.relu()
    ),
    "lgamma(abs(u) + 1) + gamma(abs(x) + 1)": lambda x, u, v, m: (
        (u.abs() + 1).lgamma() + (x.abs() + 1).lgamma().exp()
    ),
    "matmul(m, t(m * u)) + matmul(u, m) + matmul(m, v)": lambda x, u, v, m: (
        m @ (m * u).T + u @ m + m @ v
    ),
    "outer_product(u, v) * inner_product(u, v)": lambda x, u, v, m: u.outer(v) * (u @ v),
    f"solve({POSITIVE} + u / 9, v) + solve({POSITIVE}, m)": lambda x, u, v, m: (
        linalg.solve(positive(m) + u / 9, v) + linalg.solve(positive(m), m)
    ),
    f"inverse({POSITIVE} + u / 9) + logdet({POSITIVE} + v / 9)": lambda x, u, v, m: (
        (positive(m) + u / 9).inverse() + (positive(m) + v / 9).logdet()
    ),
    f"cholesky({POSITIVE})": lambda x, u, v, m: linalg.cholesky(positive(m)),
    "total(u) * total(m) + row_sums(m * u) + col_sums(m * v)": lambda x, u, v, m: (
        u.sum() * m.sum() + (m * u).sum(1) + (m * v).sum(0)
    ),
    "norm(u) + norm(m) + row_max(v) + row_max(m)": lambda x, u, v, m: (
        u.norm() + m.norm() + v.max() + m.max(1).values
    ),
    "softmax(u) + softmax(m) + log_softmax(v) + log_softmax(m * u)": lambda x, u, v, m: (
        u.softmax(0) + m.softmax(1) + v.log_softmax(0) + (m * u).log_softmax(1)
    ),
    "logsumexp(u) + logsumexp(m)": lambda x, u, v, m: u.logsumexp(0) + m.logsumexp(1),
    "diag(u) + diag(m) + reshape(reshape(t(m), 9), 3, 3)": lambda x, u, v, m: (
        u.diag() + m.diag() + m.T
    ),
    "flatten(m || outer_product(u, v)[2:2]) * (u || v || v || u)": lambda x, u, v, m: (
        torch.cat([m.flatten(), u[1] * v]) * torch.cat([u, v, v, u])
    ),
    "submatrix(m * u, 2, 3, 1, 2) * v[2:] + m[1][3]": lambda x, u, v, m: (
        (m * u)[1:, :2] * v[1:] + m[0, 2]
    ),
    "gather(m, vector([2, 2])) * gather(u, vector([0, 0, 1])) + gather(m, 1) * gather(v, 2)": (
        lambda x, u, v, m: m[[2, 2]] * u[[0, 0, 1]] + m[1] * v[2]
    ),
    "einsum('ij,j,k->ki', m, u, v) + einsum('ii', m) + einsum('ij->i', m)": lambda x, u, v, m: (
        v.outer(m @ u) + m.trace() + m.sum(1)
    ),
    "matrix(m) * vector(u) + float64(v) + 0 * float32(v)": lambda x, u, v, m: m * u + v,
}


def gradients(function, data):
    given = {name: values.clone().requires_grad_() for name, values in data.items()}
    sum(function(*row).sin().sum() for row in zip(*given.values(), strict=True)).backward()
    return {name: (0 * x if x.grad is None else x.grad).tolist() for name, x in given.items()}


def trained(optimizer, **options):
    """The line through (x, 2x + 1) after 20 steps."""
    w, x = torch.tensor([0.5, -1], requires_grad=True), torch.arange(4.0)
    steps = optimizer([w], **options)
    for _ in range(20):
        steps.zero_grad()
        ((w[0] + w[1] * x - (2 * x + 1)) ** 2).mean().backward()
        steps.step()
    return w.tolist()


def main():
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    shapes = {"x": (2,), "u": (2, 3), "v": (2, 3), "m": (2, 3, 3)}
    data = {name: torch.randn(shape) for name, shape in shapes.items()}
    found = {
        "data": {name: x.tolist() for name, x in data.items()} | {"k": [0, 1]},
        "gradients": {text: gradients(function, data) for text, function in EXPRESSIONS.items()},
        "optimizers": {
            "momentum": trained(torch.optim.SGD, lr=0.05, momentum=0.9),
            "adagrad": trained(torch.optim.Adagrad, lr=0.5),
            "adam": trained(torch.optim.Adam, lr=0.1),
        },
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
