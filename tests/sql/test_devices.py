"""The PyTorch back end. `--device torch-cpu` runs the rest of tests/sql on it too."""

import gc
import importlib
import itertools
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import relfit
from relfit.tensor.ops.call import Call
from relfit.tensor.ops.functions import BUILT_IN
from relfit.tensor.ops.linear_algebra import einsum
from relfit.tensor.ops.shapes import SIZES, vector_of
from relfit.tensor.ops.signature import Role
from relfit.tensor.types import INTEGER, Type
from tests.sql.reading import plan

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch-cpu", "cuda"])
def name(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def events(db):
    return db._engine.on_device.device.events


# Kernels

FUNCTIONS = [x for name, own in BUILT_IN.items() for x in own if name not in SIZES]
FUNCTIONS += [vector_of(3), *map(einsum, ["ij,jk", "ii->i", "ij,j,i->", "ij->ji", "i,J->Ji"])]
ODD = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -2, 3, 27, np.inf, -np.inf, np.nan]
LENGTHS = {"n": 3, "m": 2, "k": 6, "j": 4, "h": 5, "i": 6}


def calls(function):
    for signature, dtype in itertools.product(function.signatures, (np.float32, np.float64)):
        given = [
            Type(x.rank, dtype) if x.role in (Role.TENSOR, Role.NUMBER) else INTEGER
            for x in signature.parameters
        ]
        if function.is_elementwise and len({x.rank for x in given}) > 2:
            continue
        yield Call(
            function, signature, tuple(given), dtype if signature.result.rank else np.float64
        )


def a_row(call, random):
    """Arguments as the kernel takes them, after `locate`."""
    name, lengths, row = call.name, dict(LENGTHS), []
    if name == "reshape":
        lengths |= {"j": 2, "k": 6 // call.arguments[0].rank, "n": 6 // call.result.rank}
    if name in ("_pad", "_pad_row", "_scatter"):
        lengths |= {"j": 2, "k": 2, "m": 5, "n": 4}
    for k, (role, sizes) in enumerate(call.signature.parameters):
        shape = [lengths.get(letter, 2) for letter in sizes]
        if role is Role.SIZE:
            row.append(shape[0])
        elif role is Role.KEYS:
            row.append(random.integers(2**64, dtype=np.uint64))
        elif role is Role.WHOLE:
            row.append(int(random.integers(*(-4, 5) if name in ("_start", "_length") else (1, 3))))
        elif k == call.function.positions or name == "one_hot":
            row.append(random.integers(3, size=shape).astype(call.arguments[k].dtype))
        else:
            values = random.uniform(0.1, 0.9, shape).astype(call.arguments[k].dtype)
            if name in ("solve", "inverse", "cholesky", "logdet") and not k:
                values = values @ values.T + np.eye(len(values), dtype=values.dtype)
            row.append(values if shape else float(values))
    return [*row[:-1], 3] if name in ("_start", "_length") else row


def stacked(device, call, rows, shared):
    """The argument numbered `shared` has one place for all rows."""
    return [
        own[0] if role is Role.SIZE else device.upload(np.array(own[:1] if k == shared else own))
        for k, (role, own) in enumerate(zip(call.roles, zip(*rows, strict=True), strict=True))
    ]


def assert_agree(found, expected, call):
    """Two libraries round a few times each, and sum in their own orders."""
    rounding = 32 * np.finfo(call.dtype).eps * (not call.signature.is_random)
    np.testing.assert_allclose(found, expected, rounding, rounding / 8, err_msg=str(call))


def test_every_function_has_a_kernel_that_agrees_with_numpys(name, torch):
    from relfit.tensor.backends.torch import backend, functions

    on_device = backend.TorchBackend(name, None)
    device, random = on_device.device, np.random.default_rng(0)
    for call in itertools.chain(*map(calls, FUNCTIONS)):
        rows = [a_row(call, random) for _ in range(3)]
        with np.errstate(all="ignore"):
            for shared in None, *range(len(call.roles)):
                alike = [[rows[0][k] if k == shared else x for k, x in enumerate(r)] for r in rows]
                expected = [call.apply(*row) for row in alike]
                found = functions.compute(device, call, stacked(device, call, rows, shared))
                found = device.download(found.expand(3, *found.shape[1:]))
                assert found.dtype == call.result.dtype
                assert_agree(found, expected, call)
        given = [device.upload(x) if isinstance(x, np.ndarray) else x for x in rows[0]]
        block = on_device.kernels.of_call(call)(*given)
        assert_agree(device.download(block), expected[0], call)
        # An update in place relies on these.
        held = {x.untyped_storage().data_ptr() for x in given if isinstance(x, torch.Tensor)}
        assert block.is_contiguous(), call
        assert block.untyped_storage().data_ptr() not in held, call


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_by_element_agree_on_odd_numbers(name, dtype):
    from relfit.tensor.backends.torch import backend, functions

    device, kind = backend.TorchBackend(name, None).device, Type(1, dtype)
    for function in (x for x in FUNCTIONS if x.is_elementwise):
        arity = len(function.signatures[0].parameters)
        signature = next(x for x in function.signatures if x.accepts([kind] * arity))
        call = Call(function, signature, (kind,) * arity, dtype)
        given = np.array(list(itertools.product(ODD, repeat=arity)), dtype).T
        if function.name == "_zeta":  # Derivatives call it with a whole number from 2.
            given = np.array([[2] * len(ODD), ODD], dtype)[:, :-3]
        if function.name == "lgamma":  # At -inf SciPy gives -inf, and C gives inf.
            given = given[:, given[0] != -np.inf]
        with np.errstate(all="ignore"):
            expected = call.apply(*given)
        found = functions.compute(device, call, [device.upload(x[None]) for x in given])
        assert_agree(device.download(found[0]), expected, call)


def test_the_kernels_of_a_graph_neither_read_a_value_nor_use_the_host(torch):
    """PyTorch's `meta` tensors have no values, and do not mix with the processor's."""
    from relfit.tensor.backends.torch import blocks, device, functions

    meta, random = device.Device("meta"), np.random.default_rng(0)
    kernels = blocks.TorchKernels(meta)
    for function in itertools.filterfalse(functions.waits, FUNCTIONS):
        call = next(calls(function))
        given = [meta.upload(x) if isinstance(x, np.ndarray) else x for x in a_row(call, random)]
        meta.events.clear()
        assert kernels.of_call(call)(*given).is_meta
        assert not meta.events


def test_capturing_keeps_to_pytorchs_signatures_and_shares_a_pool(torch, monkeypatch):
    """CUDA is a mock here, so this shows only that the calls are well formed and in order."""
    from relfit.tensor.backends.torch import device

    for each in "CUDAGraph", "Stream", "device", "graph", "stream":
        monkeypatch.setattr(torch.cuda, each, mock.create_autospec(getattr(torch.cuda, each)))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    gpu, graph = device.Gpu("cuda:0"), torch.cuda.CUDAGraph.return_value
    gpu.handle, block = torch.device("cpu"), torch.cuda.graph.return_value

    def work():
        assert block.__enter__.call_count == block.__exit__.call_count + 1
        assert not gc.isenabled()
        return [gpu.upload(np.arange(3.0))]

    replay, _ = gpu.capture(work), gpu.capture(work)
    gpu.release()
    gpu.capture(work)
    assert [x.args[1] for x in torch.cuda.graph.call_args_list] == [None, graph.pool(), None]
    assert gc.isenabled()
    assert not graph.replay.called
    assert gpu.download(*replay()).tolist() == [0, 1, 2]
    assert graph.replay.call_count == 1


# Programs


def network(examples, db, **options):
    module, random = examples("network"), np.random.default_rng(0)
    inputs = random.normal(size=(64, 12))
    targets = np.eye(3)[inputs[:, :3].argmax(1)]
    layers = module.initial_layers([12, 8, 3], np.float64)
    module.define(db, layers, inputs, targets, batch=8, block=8, rate=0.1, **options)
    return "SELECT MAT FROM UNION W[{0}][1...2] ORDER BY total(MAT)"


def by_hand(examples, db):
    return network(examples, db, by_hand=True)


def graph_network(examples, db):
    tables, params = examples("training").problem("graph_network", np.float64, nodes=400, degree=4)
    for table, columns in tables.items():
        db.register(table, columns)
    db.sql((EXAMPLES / "graph_network.sql").read_text(), params)
    return "FROM loss[{0}]"


def embeddings(examples, db):
    """A fixed join that reads some of the vectors, so that their gradient is sparse."""
    db.sql("""
        CREATE TABLE pairs AS SELECT k % 40 AS a, k % 31 AS b, k % 2 AS y FROM range(500) t(k);
        CREATE TABLE U[0] AS SELECT k, normal_vector(4, k) AS v FROM range(60) t(k);
        CREATE TABLE loss[i:0...] AS SELECT AVG(pow(sigmoid(inner_product(A.v, B.v)) - y, 2))
        FROM pairs JOIN U[i] A ON A.k = a JOIN U[i] B ON B.k = b;
        CREATE TABLE U[i:1...] AS SELECT k, U.v - 10 / i * G.v AS v
        FROM U[i-1] JOIN GRADIENT(loss[i-1], U[i-1]) G USING (k)""")
    return "SELECT v FROM U[{0}] ORDER BY k"


def left_join(examples, db):
    db.sql("""
        CREATE TABLE edges AS SELECT k % 40 AS a, k % 31 AS b FROM range(500) t(k);
        CREATE TABLE U[0] AS SELECT k, uniform_vector(4, k) AS v FROM range(60) t(k);
        CREATE TABLE U[i:1...] AS SELECT k, coalesce(v - 0.1 * change, v) AS v
        FROM U[i-1] LEFT JOIN (
            SELECT b AS k, AVG(v) AS change FROM edges JOIN U[i-1] ON k = a GROUP BY b
        ) USING (k)""")
    return "SELECT v FROM U[{0}] ORDER BY k"


def changing_rate(examples, db):
    """Its number differs in each step, and so does the address of each of its tensors."""
    db.sql("""
        CREATE TABLE P[0] AS SELECT uniform_matrix(3, 3, 1) AS m;
        CREATE TABLE rate[i:1...] AS SELECT 1 / i AS r;
        CREATE TABLE P[i:1...] AS SELECT tanh(matmul(m, m) - r * m) + cos(m) * norm(m) / 9 AS m
        FROM P[i-1], rate[i]""")
    return "SELECT sum(m) FROM UNION P[0...{0}]"


def flat(table):
    column = table[0].combine_chunks()
    while hasattr(column, "flatten"):
        column = column.flatten()
    return column.to_numpy()


@pytest.fixture
def no_unseen_transfer(torch, monkeypatch):
    """On the processor these would work, and `events` would not count them."""

    def refuse(*arguments, **options):
        raise AssertionError("a tensor was read on the host")

    for method in "__array__", "__bool__", "__float__", "__int__", "__index__", "item", "tolist":
        monkeypatch.setattr(torch.Tensor, method, refuse)


@pytest.mark.usefixtures("no_unseen_transfer")
@pytest.mark.parametrize(
    ("program", "steps"),
    [(network, 60), (by_hand, 60), (graph_network, 4), (embeddings, 4), (left_join, 4)],
)
def test_more_steps_make_no_more_transfers(name, examples, program, steps):
    with relfit.connect(device=name) as db, relfit.connect(device="cpu") as plain:
        query, _ = program(examples, db), program(examples, plain)
        counts = []
        for last in 1, steps, 2 * steps:
            events(db).clear()
            found = db.sql(query.format(last))
            counts.append((events(db)["uploads"], events(db)["downloads"]))
        assert counts[1] == counts[2]
        np.testing.assert_allclose(flat(found), flat(plain.sql(query.format(last))), 1e-9, 1e-12)


@pytest.mark.usefixtures("no_unseen_transfer")
@pytest.mark.parametrize(("program", "steps"), [(network, 60), (by_hand, 60), (changing_rate, 300)])
def test_replayed_steps_become_a_few_graphs(name, examples, monkeypatch, program, steps):
    monkeypatch.setattr("relfit.sql.versions.frames._WINDOW", 48)  # Frames then repeat sooner.
    with relfit.connect(device=name) as db, relfit.connect(device="cpu") as plain:
        query, _ = program(examples, db).format(steps), program(examples, plain)
        np.testing.assert_allclose(flat(db.sql(query)), flat(plain.sql(query)), 1e-9, 1e-12)
        assert 0 < 3 * events(db)["graphs captured"] < events(db)["graphs replayed"]


@pytest.mark.parametrize(
    ("program", "steps"), [(network, 40), (graph_network, 2), (embeddings, 2), (left_join, 2)]
)
def test_no_program_mixes_the_host_with_the_device(torch, examples, monkeypatch, program, steps):
    """As a GPU's do, `meta` tensors refuse to meet the processor's. They have no values."""
    from relfit.tensor.backends.torch import backend, device

    class Meta(device.Device):
        def download(self, tensor):
            assert tensor.is_meta
            return torch.ones(tensor.shape, dtype=tensor.dtype).numpy()

    monkeypatch.setattr(backend, "Device", lambda: Meta("meta"))
    # They all have the address 0.
    monkeypatch.setattr(
        torch.Tensor, "data_ptr", lambda x: (x.untyped_storage(), x.storage_offset())
    )
    with relfit.connect(device="torch-cpu") as db:
        assert (flat(db.sql(program(examples, db).format(steps))) == 1).all()


def test_many_vectors_take_no_more_calls_than_a_few(name, examples, monkeypatch):
    from relfit.tensor.backends.torch import batches, blocks, functions

    counted = []
    for module in batches, blocks:
        monkeypatch.setattr(
            module, "compute", lambda *x: counted.append(1) or functions.compute(*x)
        )
    counts = []
    for documents in 20, 200:
        with relfit.connect(device=name) as db:
            db.sql(f"""
                CREATE TABLE tokens AS
                SELECT id, id // 40 AS doc, random_integer(50, id) AS word
                FROM range({40 * documents}) t(id);
                CREATE TABLE vocabulary AS SELECT word, count(*) AS n FROM tokens GROUP BY word""")
            counted.clear()
            examples("word2vec").define(db, dimensions=8, tokens_a_step=20 * documents)
            examples("lda").define(db, 5)
            db.sql("SELECT count(*) FROM U[2], NW[2]")
            counts.append(len(counted))
    assert counts[0] == counts[1]


def test_pieces_give_what_one_batch_gives(name, examples, monkeypatch):
    query = """
        CREATE TABLE V AS SELECT k, uniform_vector(5, k) AS v FROM range(600) t(k);
        CREATE TABLE M AS SELECT g, uniform_matrix(5, 5, g) AS m FROM range(2) t(g);
        SELECT SUM(outer_product(v, matmul(m, v))) + MAX(exp(v)) + SUM(matmul(v, m) * v) - MIN(v)
        FROM V JOIN M ON g = k % 2 GROUP BY k // 300 ORDER BY k // 300"""
    with relfit.connect(device="cpu") as plain:
        expected = flat(plain.sql(query))
    for piece in 1 << 25, 1000, 64:
        monkeypatch.setattr("relfit.tensor.backends.torch.batches._PIECE", piece)
        with relfit.connect(device=name) as db:
            np.testing.assert_allclose(flat(db.sql(query)), expected, 1e-12)


@pytest.mark.parametrize("rows", [3, 300])
def test_draws_do_not_change_with_the_device(name, rows):
    query = f"""
        SELECT uniform_matrix(2, 3, k, 7), normal_vector(5, -k),
               categorical(uniform_vector(9, k), k),
               ones(2) * random_uniform(k) + random_integer(10, k)
        FROM range({rows}) t(k) ORDER BY k"""
    with relfit.connect(device=name, seed=5) as db, relfit.connect(device="cpu", seed=5) as plain:
        assert db.sql(query) == plain.sql(query)
        assert events(db)["downloads"]


# Errors


@pytest.mark.parametrize("wrong", ["gpu", "cuda:", "cuda:-1", "CPU", "cuda:0\n", None, 0])
def test_an_unknown_device_is_refused(wrong):
    with pytest.raises(relfit.SqlError, match="device must be 'cpu', 'cuda', 'cuda:N' or"):
        relfit.connect(device=wrong)


def test_a_device_neither_spills_nor_spreads():
    with pytest.raises(relfit.SqlError, match="leave out device, or memory_limit"):
        relfit.connect(device="cuda", memory_limit="1GB")
    with pytest.raises(relfit.SqlError, match="leave out device, or cluster"):
        relfit.connect(device="cuda", cluster=relfit.runtime.Threads(2))


def test_pytorch_is_imported_only_for_a_device():
    script = "import relfit, sys; relfit.connect().sql('SELECT ones(2) * 2'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_without_pytorch_the_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(relfit.Error, match=r"needs torch, .* extra 'gpu'"):
        relfit.connect(tmp_path / "a.db", device="cuda")
    relfit.connect(tmp_path / "a.db", device="cpu").close()


@pytest.mark.parametrize(
    ("count", "wanted", "message"),
    [(0, "cuda", "needs an NVIDIA GPU, and PyTorch"), (2, "cuda:2", "the last GPU here is cuda:1")],
)
def test_a_gpu_that_is_not_there_is_refused(torch, monkeypatch, count, wanted, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    with pytest.raises(relfit.SqlError, match=message):
        relfit.connect(device=wanted)


@pytest.mark.parametrize("calls_before", [0, 5, 200])
def test_running_out_of_memory_leaves_the_connection_usable(
    name, torch, examples, monkeypatch, calls_before
):
    with relfit.connect(device=name) as db:
        query = network(examples, db).format(100)
        db.sql("MATERIALIZE W[2][1], W[2][2], B[2][1], B[2][2]")
        expected, multiply, made = db.sql(query), torch.mm, []

        def failing(a, b):
            if len(made) >= calls_before:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
            made.append(weakref.ref(product := multiply(a, b)))
            return product

        with monkeypatch.context() as patch:
            patch.setattr(torch, "mm", failing)
            with pytest.raises(relfit.SqlError, match="not enough memory for this") as kept:
                db.sql(query)
        gc.collect()
        assert kept
        assert not any(product() is not None for product in made)
        assert db.sql(query) == expected


def test_explain_names_the_device(name):
    with relfit.connect(device=name) as db:
        for statement in ("EXPLAIN", "EXPLAIN ANALYZE"):
            text = plan(db, f"{statement} SELECT zeros(2) + 1")
            assert f"\ndevice: PyTorch's {name.removeprefix('torch-')}" in text
