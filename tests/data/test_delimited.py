import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.datasets import opened, shifted, values

from sbridge.errors import InputError

CLEAN = "site,zip,mass,depth\nZürich,00123,1.5,-20.25\nOslo,04500,2.125,3\nBern,10001,4,0.5\n"
X = [[1.5, -20.25], [2.125, 3], [4, 0.5]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def saved(folder, content, name="in.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "wide title": "One, two, three, four, five\n" + CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank rows": "\n\n" + CLEAN.replace("\nOslo", "\n\n,,,\n  \nOslo") + ",,,\n",
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\nSaved,2024-01-01,,\n,,,\n" + CLEAN,
    "numeric title": "2024,,,\n" + CLEAN,
    "comments": "# one, two\n# three\n" + CLEAN,
    "everything": "\ufeff" + ("sep=;\nMessung 1,5;;;\n;;;\n" + GERMAN).replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "row names from R": CLEAN.replace("\n", "\nr,", 3),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_as_spreadsheets_save_them(tmp_path, spelling):
    data = opened(saved(tmp_path, SPELLINGS[spelling]))
    assert (data.schema.columns, values(data).tolist()) == (("mass", "depth"), X)
    data.write(tmp_path / "out.csv", shifted(data))
    again = opened(tmp_path / "out.csv")
    np.testing.assert_array_equal(values(again), np.add(X, 0.5))
    assert again.labels("site").tolist() == ["Zürich", "Oslo", "Bern"]
    assert again.labels("zip").tolist() == ["00123", "04500", "10001"]


@pytest.mark.parametrize("spelling", ["clean", "decimal commas", "byte-order mark", "windows"])
def test_unchanged_values_give_the_same_bytes(tmp_path, spelling):
    data = opened(path := saved(tmp_path, SPELLINGS[spelling]))
    data.write(tmp_path / "out.csv", shifted(data, 0))
    assert (tmp_path / "out.csv").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-20.25\n2.125,3\n4,0.5\n",
        "1,5;-20,25\n2,125;3\n4;0,5\n",
        "# made by a script\n1.5,-20.25\n2.125,3\n4,0.5",
        "0,1\n1.5,-20.25\n2.125,3\n4,0.5\n",
        ",0,1\n0,1.5,-20.25\n1,2.125,3\n2,4,0.5\n",
        "id,2019,2020\n7,1.5,-20.25\n3,2.125,3\n9,4,0.5\n",
        "a,1.5,-20.25\nb,2.125,3\nc,4,0.5\n",
    ],
)
def test_no_row_is_lost_to_or_gained_from_the_header(tmp_path, text):
    assert values(opened(saved(tmp_path, gzip.compress(text.encode()), "a.csv.gz"))).tolist() == X


@pytest.mark.parametrize(
    ("text", "expected"),
    [("x\n1.5\n2\n", [[1.5], [2]]), ("1.5\n2\n", [[1.5], [2]]), ("a,b\n1,2", [[1, 2]])],
)
def test_one_column_or_one_row(tmp_path, text, expected):
    assert values(opened(saved(tmp_path, text))).tolist() == expected


def test_a_late_fraction_is_not_rounded_and_a_late_word_is_refused(tmp_path):
    body = "a,b\n" + "1,2\n" * 30_000
    assert values(opened(saved(tmp_path, body + "1.5,2\n")))[-1].tolist() == [1.5, 2]
    with pytest.raises(InputError, match=r"column 'b' holds 'two'.* row 30001"):
        values(opened(saved(tmp_path, body + "1,two\n")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.125", "M"), "column 'mass' holds 'M'.* row 2"),
        (CLEAN.replace("2.125", "1e999"), "column 'mass' holds '1e999'"),
        (CLEAN.replace("2.125", '"2,125"'), "holds '2,125'.*--decimal"),
        (GERMAN.replace("2,125", "2.125"), "holds '2.125'.*--decimal"),
        ("a,b\n" + "".join(f"{i}.5 mm,1\n" for i in range(20)), "holds '0.5 mm'"),
        ("a,b\n$5,1\n$7,1\n", r"holds '\$5'.*--ignore"),
        (CLEAN + "Rome,1\n", "'Rome,1' has 2 cells, not 4"),
        (CLEAN + "Total,,7.625,-16.75\n", "totals"),
        ('a,b\n1.5,x\n2.5,"y\n3.5,z\n', "never closed"),
        ("1.5,oops\n2.5,3\n1,4\n", "--header"),
        ("x\n1,5\n2,25\n3,5\n", "one column with decimal commas"),
        ("a,a\n1.5,2\n", "2 columns named 'a'"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        ("a,b\nx,y\n", "no column of measurements"),
        (b"a,b\n" + b"1.5,x\n" * 20_000 + b"2.5,\xe9\n", "--encoding"),
    ],
    ids=range(16),
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        values(opened(saved(tmp_path, text)))


@pytest.mark.parametrize(
    "text", ["a,1.5,\nb,2.5,3\nc,1,4\n", "nan,nan\n2.5,3\n1,4\n", "x,y\n N/A,7\n2.5,3\n1,4\n"]
)
def test_a_first_row_with_gaps_is_a_row(tmp_path, text):
    data = opened(saved(tmp_path, text))
    assert values(data).tolist() == [[2.5, 3], [1, 4]] and "dropped 1 of 3" in data.cautions[0]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.text(st.characters(min_codepoint=0xA1, codec="utf-8"), min_size=1, max_size=4), st.booleans()
)
def test_valid_utf8_is_read_as_utf8(tmp_path_factory, word, first):
    text = f"{word if first else ''}site,x\nA{word}z,1.5\n" + "Amos,2.5\n" * 20
    data = opened(saved(tmp_path_factory.mktemp("text"), text))
    assert data.source.sheet.column(0)[0].as_py() == f"A{word}z"


def test_options_settle_what_is_ambiguous(tmp_path):
    np.savetxt(spaced := tmp_path / "spaced.txt", X)
    with pytest.raises(InputError, match="--delimiter"):
        opened(spaced)
    assert values(opened(spaced, delimiter=" ")).tolist() == X
    path = saved(tmp_path, "а:б\n1.250:2.500\n".encode("cp1251"))  # noqa: RUF001
    data = opened(path, delimiter=":", decimal=".", encoding="cp1251", header=True)
    assert (data.schema.columns[1], values(data).tolist()) == ("б", [[1.25, 2.5]])  # noqa: RUF001
    assert values(opened(saved(tmp_path, "0,1\n5,3\n"), header=False)).tolist() == [[0, 1], [5, 3]]


def test_text_from_a_typed_table_does_not_become_a_formula(tmp_path):
    data = opened(pd.DataFrame({"note": ["=1+1", "fine"], "x": [-1.5, 2.0]}))
    data.write(tmp_path / "out.csv", shifted(data, 0))
    assert (tmp_path / "out.csv").read_text() == "note,x\n'=1+1,-1.5\nfine,2\n"


NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
NOTES = st.text("ab ,;\"'\té\n#", max_size=6).map("n{}.".format)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(NOTES, NUMBERS, NUMBERS), min_size=1, max_size=8), st.sampled_from(",;\t")
)
def test_any_numbers_and_text_survive_a_round_trip(tmp_path_factory, rows, delimiter):
    folder, text = tmp_path_factory.mktemp("trip"), io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("note", "a", "b"), *rows])
    data = opened(saved(folder, text.getvalue()), decimal=".")
    data.write(folder / "out.csv", shifted(data, 0))
    with (folder / "out.csv").open(newline="", encoding="utf-8") as file:
        _, *found = csv.reader(file, delimiter=delimiter)
    assert [(note, float(a), float(b)) for note, a, b in found] == rows
