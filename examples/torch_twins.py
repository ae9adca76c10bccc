"""The models of training.py in PyTorch, from the same tables and initial weights.

Each gives the loss before each step, and after the last. They rely on keys that count from 0, and
on the order of rows that training.py gives, which the SQL programs do not.
"""

import warnings

import numpy as np
import torch
from torch.nn import functional

warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")


def _parameter(array):
    return torch.tensor(array, requires_grad=True)


def _tensors(table):
    return map(torch.from_numpy, table.values())


def _train(loss_at, weights, rate, steps):
    optimizer, losses = torch.optim.Adam(weights, lr=rate, fused=True), []
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_at(step)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        return np.array([*losses, loss_at(steps).item()])


class _SymmetricProduct(torch.autograd.Function):
    """PyTorch's own backward pass would transpose the sparse matrix at every step."""

    @staticmethod
    def forward(context, matrix, x):
        context.matrix = matrix
        return matrix @ x

    @staticmethod
    def backward(context, gradient):
        return None, context.matrix @ gradient


def graph_network(tables, params, steps):
    nodes, x = _tensors(tables["nodes"])
    known, labels = _tensors(tables["labels"])
    source, target = (torch.cat([ends, nodes]) for ends in _tensors(tables["edges"]))
    scale = torch.bincount(source).to(x.dtype).rsqrt()
    links = torch.sparse_coo_tensor(torch.stack([target, source]), scale[source] * scale[target])
    links = links.coalesce().to_sparse_csr()
    indices = links.crow_indices().int(), links.col_indices().int()  # As MKL takes them.
    links = torch.sparse_csr_tensor(*indices, links.values())
    weights = [_parameter(w) for w in tables["initial_weights"]["w"]]

    def loss_at(step):
        h = x
        for j, w in enumerate(weights):
            h = _SymmetricProduct.apply(links, (h.relu() if j else h) @ w)
        return functional.cross_entropy(h[known], labels)

    return _train(loss_at, weights, params["rate"], steps)


def factorization_machine(tables, params, steps):
    *columns, batch = _tensors(tables["ratings"])
    order, sizes = batch.argsort(stable=True), torch.bincount(batch).tolist()
    batches = list(zip(*(column[order].split(sizes) for column in columns), strict=True))
    mean = columns[2].mean()
    w = _parameter(tables["initial_weights"]["w"])
    b = torch.zeros(len(w), dtype=w.dtype, requires_grad=True)

    def bags(table):
        owner, feature = _tensors(table)
        return feature, torch.searchsorted(owner, torch.arange(owner[-1] + 1))

    sides = bags(tables["user_features"]), bags(tables["item_features"])

    def loss_at(step):
        *keys, rating = batches[step % params["batches"]]
        features = torch.cat([(b - w.square().sum(1) / 2)[:, None], w], 1)
        user, item = (
            functional.embedding_bag(feature, features, starts, mode="sum").index_select(0, key)
            for (feature, starts), key in zip(sides, keys, strict=True)
        )
        own, sums = (user + item).split([1, w.shape[1]], 1)
        return functional.mse_loss(mean + own[:, 0] + torch.linalg.vecdot(sums, sums) / 2, rating)

    return _train(loss_at, [w, b], params["rate"], steps)


def transformer(tables, params, steps):
    text, length = torch.from_numpy(tables["characters"]["code"]), params["length"]
    codes, nexts = text[:-1].view(-1, length), text[1:].view(-1, length)
    given = tables["initial_weights"]
    heads = max(given["head"]) + 1

    def joined(layer, *parts, axis=1):
        rows = list(zip(*given.values(), strict=True))
        blocks = [w for part in parts for j, name, _, w in rows if (j, name) == (layer, part)]
        return _parameter(np.concatenate(blocks, axis))

    embedding, places, scores = (joined(0, part) for part in ("codes", "places", "scores"))
    layers = [
        (
            joined(j, "query", "key", "value"),
            joined(j, "out", axis=0),
            joined(j, "up"),
            joined(j, "down"),
        )
        for j in range(1, params["layers"] + 1)
    ]

    def normalized(x):
        return functional.rms_norm(x, x.shape[-1:], eps=1e-5)

    def loss_at(step):
        batch = slice(step % params["batches"], None, params["batches"])
        x = functional.embedding(codes[batch], embedding) + places
        for qkv, out, up, down in layers:
            q, k, v = (normalized(x) @ qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + mixed.transpose(1, 2).flatten(2) @ out
            x = x + (normalized(x) @ up).relu() @ down
        logits = normalized(x) @ scores
        return functional.cross_entropy(logits.flatten(0, 1), nexts[batch].flatten())

    weights = [embedding, places, scores, *(w for layer in layers for w in layer)]
    return _train(loss_at, weights, params["rate"], steps)
