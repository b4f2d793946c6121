import numpy as np
import pandas as pd
import pytest
from support.datasets import conditions, opened, values

from sbridge.data.containers import open_source
from sbridge.data.inputs import blank, open_ends, open_like
from sbridge.data.selection import Selection
from sbridge.errors import InputError


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "day": [2, 2, 4, 4, 10, 10],
            "type": ["T", "B", "B", "T", "B", "NK"],
            "who": ["ann", "bo", "bo", "ann", "bo", "cy"],
            "x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        }
    )


def ends(obj, **selection):
    return open_ends(obj, None, Selection(**{"by": "day", "from": 2, "to": "4"} | selection))


def xs(*datasets):
    return [values(data).ravel().tolist() for data in datasets]


@pytest.mark.parametrize("kind", [int, "f4", str, "category"])
@pytest.mark.parametrize("saved", [False, True])
def test_one_file_holds_both_ends(tmp_path, frame, kind, saved):
    obj = frame.astype({"day": kind})
    if saved:
        obj.to_csv(obj := tmp_path / "in.csv", sep=";", decimal=",")
    assert xs(*ends(obj)) == [[0.5, 1.5], [2.5, 3.5]]
    assert ends(obj)[0].source.column("Day").present() == ["2", "4", "10"]
    with pytest.raises(InputError, match=r"day is 3\. Choose from: 2, 4, 10"):
        ends(obj, to=3)


def test_times_are_in_their_natural_order():
    def order(day):
        return open_source(pd.DataFrame({"day": day}), "", Selection()).column("day").present()

    assert order(["E10.5", "E9", None, "E10.25"]) == ["E9", "E10.25", "E10.5"]
    assert order(np.float32([0.3, 0.1, np.nan])) == ["0.1", "0.3"]
    assert order(pd.Categorical(["post", "pre"], ["pre", "mid", "post"], True)) == ["pre", "post"]


def test_two_values_need_no_from_or_to(frame):
    early, late = [0.5, 1.5], [2.5, 3.5]
    assert xs(*ends(frame[:4], **{"from": None, "to": None})) == [early, late]
    assert xs(*ends(frame[:4], **{"from": 4, "to": None})) == [late, early]
    assert xs(*ends(frame[:4], **{"from": None, "to": 2})) == [late, early]
    for end in (None, 2.0):
        with pytest.raises(InputError, match="two different values"):
            ends(frame, to=end)


def test_new_rows_are_all_used_unless_a_start_is_named(frame):
    schema = ends(frame)[0].schema
    assert open_like(frame, schema, Selection(by="day")).rows == 6
    assert open_like(frame[["x"]], schema, Selection(by="day")).rows == 6
    assert xs(open_like(frame, schema, Selection(by="day", start=10))) == [[4.5, 5.5]]


def test_a_fault_outside_the_chosen_rows_does_not_matter(frame):
    frame.loc[5, "x"] = np.inf
    assert xs(*ends(frame)) == [[0.5, 1.5], [2.5, 3.5]]
    with pytest.raises(InputError, match="row 5"):
        xs(*ends(frame, to=10))


def test_labels_are_one_hot_and_an_unseen_class_is_named(frame):
    source, target = ends(frame, within="type")
    assert (source.schema.classes, source.schema.condition_width) == (("B", "T"), 2)
    assert conditions(source).tolist() == [[0, 1], [1, 0]]
    assert conditions(target).tolist() == [[1, 0], [0, 1]]
    assert conditions(open_like(frame[:1], source.schema, Selection())).tolist() == [[0, 1]]
    assert conditions(blank(source.schema, 2, "B")).tolist() == [[1, 0], [1, 0]]
    with pytest.raises(InputError, match="class NK, which the model never saw"):
        open_like(frame, source.schema, Selection(drop_incomplete=True))


def test_a_class_at_one_end_only_is_refused_or_dropped(frame):
    with pytest.raises(InputError, match=r"day = 2\) has rows of class T"):
        ends(frame, to=10, within="type")
    assert xs(*ends(frame, to=10, within="type", drop_incomplete=True)) == [[1.5], [4.5]]


def test_incomplete_rows_are_left_out_and_counted_by_column(frame):
    frame.loc[1, "type"] = frame.loc[[1, 2], "x"] = None
    data = opened(frame, within="type")
    assert xs(data) == [[0.5, 3.5, 4.5, 5.5]]
    assert data.cautions[0].endswith("dropped 2 of 6 rows that are incomplete (x: 2, type: 1)")


@pytest.mark.parametrize(
    ("first", "second"), [("KO", "WT"), ("post", "pre"), ("12h", "1d"), ("b", "a2")]
)
def test_two_values_with_no_order_must_be_given_one(frame, first, second):
    frame = frame[:4].assign(day=pd.Categorical([second, second, first, first]))
    with pytest.raises(InputError, match=r"cannot be put in order.*--from.*--order"):
        open_ends(frame, None, Selection(by="day"))
    for told in ({"order": [second, first]}, {"start": second}, {"end": first}):
        assert xs(*open_ends(frame, None, Selection(by="day", **told))) == [[0.5, 1.5], [2.5, 3.5]]


def people(seed, rows=200):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.integers(20, 80, rows), "sex": rng.choice(["f", "m"], rows)}
    columns |= {"ward": rng.integers(3, size=rows), "bed": np.arange(rows) % 20}
    return pd.DataFrame({**columns, "x": rng.normal(size=rows)})


def test_within_mixes_labels_and_numbers():
    def opened_within(names):
        return open_ends(people(0), people(1), Selection(within=names, columns="x"))[0]

    first, mixed = people(0), opened_within("age,sex,ward")
    expected = np.c_[first.age, pd.get_dummies(first.sex), pd.get_dummies(first.ward)]
    np.testing.assert_array_equal(conditions(mixed), expected)
    asked = open_like(first[:2], mixed.schema, Selection(), "50,m,2")
    assert conditions(asked).tolist() == [[50, 0, 1, 0, 0, 1]] * 2
    with pytest.raises(InputError, match="bed:label or bed:number"):
        opened_within("bed")
    assert opened_within("bed:label").schema.condition_width == 20
    assert opened_within("bed:number,ward:number").schema.condition_width == 2
    assert (
        "outside the fitted range"
        in open_like(first.assign(age=99), mixed.schema, Selection()).cautions[0]
    )


@pytest.mark.parametrize(
    ("within", "change"),
    [
        ("age", {"age": 0}),
        ("age", {"age": lambda t: t.age + 30}),
        ("sex,ward", {"ward": lambda t: t.ward % (2 + (t.sex == "f"))}),
    ],
)
def test_within_refuses_values_that_the_ends_do_not_share(within, change):
    with pytest.raises(InputError, match="--control"):
        open_ends(people(0).assign(**change), people(1), Selection(within=within))


def test_a_few_doses_must_be_the_same_at_both_ends():
    first, second = (people(0).assign(dose=[low, 100] * 100) for low in (0, 0.01))
    with pytest.raises(InputError, match="dose that the other end has nothing near"):
        open_ends(first, second, Selection(within="dose"))


def test_weights_reach_the_rows_and_are_no_feature(frame):
    frame = frame.assign(w=[1, 3, 0, 2.5, None, -1])
    source, target = ends(frame, weights="w")
    assert source.schema.columns == ("x",) and xs(target) == [[3.5]]
    assert source.whole().weight.tolist() == [0.5, 1.5]
    assert ends(frame, weights="w:source")[1].whole().weight.tolist() == [1, 1]
    given = open_ends(frame.x, frame.x, Selection(), weights=np.arange(1, 7))[0]
    np.testing.assert_allclose(given.whole().weight, np.arange(1, 7) / 3.5, rtol=1e-6)
    with pytest.raises(InputError, match="weight is -1 in row 5"):
        ends(frame, to=10, weights="w")


@pytest.mark.parametrize(
    "idle",
    [
        {"size": 8},
        {"rep": "x"},
        {"delimiter": ";"},
        {"header": False},
        {"by": "day"},
        {"order": "a,b"},
    ],
)
def test_an_option_that_could_do_nothing_is_refused(idle):
    with pytest.raises(InputError, match=f"--{min(idle)}"):
        open_ends(np.eye(3), np.eye(3), Selection(**idle))


def test_numeric_columns_are_a_vector_and_no_longer_features(frame):
    frame = frame.assign(dose=frame.x / 2, age=[30, 40] * 3)
    source, _ = ends(frame, within="dose,age")
    assert (source.schema.columns, source.schema.classes) == (("x",), None)
    assert conditions(source).tolist() == [[0.25, 30], [0.75, 40]]
    schema = opened(frame, within="dose").schema
    assert conditions(open_like(frame.assign(dose=1), schema, Selection())).tolist() == [[1]] * 6


def test_conditions_may_come_as_arrays(tmp_path):
    x = np.arange(3.0)
    np.save(tmp_path / "labels.npy", np.array([7, 3, 7]))
    source, target = open_ends(x, x, Selection(), conditions=(tmp_path / "labels.npy", [3.0, 7, 3]))
    assert conditions(source)[:, 1].tolist() == conditions(target)[:, 0].tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="needs a label"):
        open_like(x, source.schema, Selection())
    source, _ = open_ends(x, x, Selection(), conditions=(np.eye(3), np.eye(3)))
    np.testing.assert_array_equal(conditions(source), np.eye(3))
    for bad in ((np.eye(3), np.ones((3, 2))), ([1, 2], [1, 2]), (None, x), (x, None)):
        with pytest.raises(InputError):
            open_ends(x, x, Selection(), conditions=bad)
    with pytest.raises(InputError, match="limit is 1000"):
        open_ends(*[many := np.arange(1001)] * 2, Selection(), conditions=(many, many))


def test_pairs_are_matched_by_key(frame):
    assert xs(*ends(frame, key="who", within="type")) == [[0.5, 1.5], [3.5, 2.5]]
    with pytest.raises(InputError, match="no partner, where who is: ann"):
        ends(frame, to=10, key="who")
    assert xs(*ends(frame, to=10, key="who", drop_incomplete=True)) == [[1.5], [4.5]]
    with pytest.raises(InputError, match="several rows where who is ann, bo"):
        open_ends(frame, frame, Selection(key="who"))


@pytest.mark.parametrize("seed", range(5))
def test_pairs_stay_together_when_rows_are_shuffled_and_dropped(seed):
    rng = np.random.default_rng(seed)
    a = pd.DataFrame({"id": rng.permutation(50), "x": rng.normal(size=50)})
    b = a.assign(x=-a.x).sample(45, random_state=seed)
    a.loc[rng.choice(50, 4), "x"] = b.loc[b.index[:3], "x"] = np.nan
    source, target = open_ends(a, b, Selection(key="id", drop_incomplete=True))
    assert source.rows == len(a.merge(b, on="id").dropna())
    np.testing.assert_array_equal(values(source), -values(target))


def test_pairs_in_order_need_equal_rows_and_classes(frame):
    with pytest.raises(InputError, match=r"6 rows .* 4"):
        open_ends(frame, frame[:4], Selection(), paired=True)
    with pytest.raises(InputError, match="another class"):
        open_ends(frame[:4], None, Selection(by="day", within="type"), paired=True)
