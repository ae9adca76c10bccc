"""Attributes, and the filters on lists, for either model."""

import copy

import numpy as np
import pandas as pd
import pytest

import relfit
from tests.recommend import streams
from tests.recommend.helpers import MODELS, items, pairs, saved_bytes

STREAM = streams.generate(streams.tastes, 8000, users=100, items=1500)
CODES = np.arange(2000)  # The last 500 have had no event.
TABLE = {"item": CODES, "shelf": CODES % 100, "odd": CODES % 2 == 1, "tier": CODES % 7}
OWN = {item for user, item in pairs(STREAM) if user == 3}
FILTERS = [
    ({"where": {"shelf": 7}}, CODES % 100 == 7),
    ({"where": {"odd": "true"}}, CODES % 2 == 1),
    ({"where": {"tier": [1.0, "2"], "odd": False}}, np.isin(CODES % 14, [2, 8])),
    ({"among": [*map(str, range(0, 2000, 5)), "new"]}, CODES % 5 == 0),
    ({"among": range(1400, 1600), "where": {"tier": 0}}, (CODES // 200 == 7) & (CODES % 7 == 0)),
    ({"where": {"shelf": "none"}}, CODES < 0),
    ({"among": []}, CODES < 0),
]


@pytest.fixture(scope="module", params=[(m, s) for m in MODELS for s in (1, 2)], ids=str)
def trained(request):
    return (
        relfit.Recommender(model=request.param[0], splits=request.param[1])
        .set_items(TABLE)
        .learn(STREAM)
    )


@pytest.fixture
def rec(trained):
    return copy.deepcopy(trained)


def test_a_filter_gives_n_items_whenever_that_many_qualify(rec):
    rec.hide(7)
    before = saved_bytes(rec)
    for options, passes in FILTERS:
        allowed = set(CODES[passes].tolist()) - {7}
        for ask, unwanted in [
            (lambda n, **more: rec.recommend(3, n, **more), OWN),
            (lambda n, **more: rec.recommend("stranger", n, **more), set()),
            (lambda n, **more: rec.similar(14, n, **more), {14}),
        ]:
            whole = ask(5000, **options)
            assert sorted(items(whole)) == sorted(allowed - unwanted)
            assert whole == sorted(whole, key=lambda pair: -pair[1])
            assert ask(10, **options) == whole[:10]
            assert ask(60, offset=3, exclude=items(whole[:2]), **options) == whole[5:65]
        assert rec.recommend_many([3], **options)["item"].to_pylist() == items(
            rec.recommend(3, **options)
        )
    assert saved_bytes(rec) == before


def test_pages_are_parts_of_one_list(trained):
    whole = trained.recommend(3, 5000)
    assert sorted(items(whole)) == sorted({*CODES.tolist()} - OWN)
    for offset in 0, 10, 45, 700, 1600, 10**9:
        assert trained.recommend(3, offset=offset) == whole[offset : offset + 10]


def test_a_filter_keeps_the_best_of_the_whole_list(trained):
    """Exactly for `disgd`. `blend` re-ranks the filter's own best, which may reorder them."""
    is_exact, whole = "disgd" in repr(trained), items(trained.recommend(3, 5000))
    for options, passes in FILTERS[:4]:
        expected, listed = (
            [x for x in whole if passes[x]],
            items(trained.recommend(3, 5, **options)),
        )
        assert listed == expected[:5] if is_exact else len({*listed} & {*expected[:15]}) >= 4


def test_attributes_change_while_it_serves(rec):
    first, second, third = items(rec.recommend(3, 3, where={"shelf": 7}))
    changes = [{"item": first, "shelf": "sale"}, {"item": second, "hidden": True}]
    rec.set_items([*changes, {"item": third, "shelf": None}, {"item": "new", "shelf": [7, "sale"]}])
    for model in rec, copy.deepcopy(rec):
        assert items(model.recommend(3, where={"shelf": "sale"})) == [first, "new"]
        assert not {first, second, third} & {*items(model.recommend(3, 99, where={"shelf": 7}))}
        assert model.get_items([third, "none"]) == [
            {"item": third, "hidden": False, "odd": True, "tier": third % 7}
        ]
        assert [row["item"] for row in model.get_items(hidden=True)] == [second]
        assert model.attributes(1) == {"shelf": ["0"], "odd": ["false"], "tier": ["0"]}


@pytest.mark.parametrize("model", MODELS)
def test_a_new_item_is_listed_by_its_attributes(model):
    names = "green tea", "jam", "new jam", "new tea"
    rec = relfit.Recommender(model=model).set_items([{"item": x, "type": x[-3:]} for x in names])
    rec.learn_many([("ann", "green tea"), ("bob", "jam")])
    rec.hide("a slip"), rec.unhide("a slip")
    assert items(rec.recommend("ann")) == ["jam", "new tea", "new jam"]
    assert items(rec.recommend("bob")) == ["green tea", "new jam", "new tea"]
    assert items(rec.similar("new tea")) == ["green tea"]


def test_a_catalogue_comes_from_any_table(tmp_path):
    (tmp_path / "items.csv").write_text("Item,size,hidden\n007,1.5,false\n7,,true\n")
    frame = pd.DataFrame({"item": ["007", "7"], "size": [1.5, None], "hidden": [0, 1]})
    expected = [{"item": "007", "hidden": False, "size": 1.5}, {"item": "7", "hidden": True}]
    for table in tmp_path / "items.csv", frame, expected:
        assert relfit.Recommender().set_items(table).get_items() == expected
    tags = {"item": [1, 2], "tags": [["hot", "leaf"], ["hot"]]}
    for table in tags, pd.DataFrame(tags):
        tagged = relfit.Recommender().set_items(table)
        assert items(tagged.recommend("ann", where={"tags": "leaf"})) == [1]


def test_a_filter_finds_a_value_as_the_file_spelled_it(tmp_path):
    (tmp_path / "items.csv").write_text("item,price,new\na,2.50,TRUE\nb,3.00,FALSE\n")
    rec = relfit.Recommender().set_items(tmp_path / "items.csv")

    def found(**where):
        return sorted(items(rec.recommend("ann", where=where)))

    assert (found(price="2.50"), found(price="3.00"), found(new="TRUE")) == (["a"], ["b"], ["a"])
    rec.set_items([{"item": "b", "price": 2.5}])
    assert found(price="2.50") == ["a", "b"]
    rec.set_items([{"item": "a", "price": "2.5"}])
    assert found(price="2.50") == ["b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rec: rec.recommend(1, where={"shlef": 1}), "Did you mean 'shelf'"),
        (lambda rec: rec.similar(1, where={"shlef": 1}, among=[]), "Did you mean 'shelf'"),
        (lambda rec: rec.recommend(1, where="shelf:1"), "must be a dict"),
        (lambda rec: rec.recommend(1, where={"shelf": None}), "needs a value"),
        (lambda rec: rec.recommend(1, among="tea"), "list of ids"),
        (lambda rec: rec.recommend(1, offset=-1), "offset must be"),
        (lambda rec: rec.set_items({"item": [2, 2], "tag": [1, 3]}), "rows 1 and 2 .* of 'tag'"),
        (lambda rec: rec.set_items({"item": [2, "2"], "tag": [[1], [3]]}), "one row for each"),
        (lambda rec: rec.set_items({"sku": [1]}), "one column 'item'"),
        (lambda rec: rec.set_items([{"item": 2}, {"shelf": 1}]), "row 2: the item is missing"),
        (lambda rec: rec.set_items([{"item": 2, "hidden": "no"}]), "true or false"),
        (lambda rec: rec.set_items([{"item": 2, "size": {"cm": 1}}]), "'size' must be text"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(call, message):
    rec = relfit.Recommender().set_items([{"item": 1, "shelf": 1}])
    before = saved_bytes(rec)
    with pytest.raises(relfit.Error, match=message):
        call(rec)
    assert saved_bytes(rec) == before
