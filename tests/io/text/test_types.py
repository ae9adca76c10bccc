"""The type that a column of cells gets."""

import json
import math
from datetime import UTC, date, datetime

import pandas as pd
import pyarrow as pa
import pytest

import relfit
from relfit.errors import DataError


@pytest.fixture
def column(write, values):
    """Reads cells, given with | between them, as the column x beside a column of numbers."""

    def read(cells, sep=",", **options):
        rows = (f"{cell}{sep}{i}\n" for i, cell in enumerate(cells.split("|")))
        return values(write(f"x{sep}row\n" + "".join(rows)), ["x"], **options)["x"]

    return read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|+2|-3| 4 ||NA", [1, 2, -3, 4, None, None]),
        ("1|2.5|1e3|.5|5.|\u22121", [1.0, 2.5, 1000.0, 0.5, 5.0, -1.0]),
        ("1|Inf|-Inf|NaN", [1.0, math.inf, -math.inf, math.nan]),
        ("9007199254740993|-9223372036854775808", [2**53 + 1, -(2**63)]),
        ("01|02|12", [1, 2, 12]),
        ("1.234|2.345", [1.234, 2.345]),
        ('"1,234.5"|"12,345,678"|7.25', [1234.5, 12345678.0, 7.25]),
        ('"1,234.5"|"2,000.25"', [1234.5, 2000.25]),
        ("1 234|1'000.5", [1234.0, 1000.5]),
        ("TRUE|False|true|NA", [True, False, True, None]),
        ("T|F", [True, False]),
        ("F|F", ["F", "F"]),
        ("F|M", ["F", "M"]),
        ("Yes|No| NA |", ["Yes", "No", None, None]),
        ("a| a |b", ["a", "a", "b"]),
        ('"01"|"2"|NA|""', ["01", "2", None, None]),
        ('"TRUE"|"FALSE"', ["TRUE", "FALSE"]),
        ('"NA"|NA|"SE"|" a"', ["NA", None, "SE", " a"]),
        ('"1"|2', [1, 2]),
        ("1|2|3|4+", ["1", "2", "3", "4+"]),
        ("1|X|2|X", ["1", "X", "2", "X"]),
        ("Golf|Polo|240", ["Golf", "Polo", "240"]),
        ("None|Some|NaN", ["None", "Some", "NaN"]),
        ("5%|10%|5%|10%", ["5%", "10%", "5%", "10%"]),
        ("NA|", [None, None]),
        ("2024-01-05|2024/2/9", [date(2024, 1, 5), date(2024, 2, 9)]),
        ("01/02/2024|13/2/24", [date(2024, 2, 1), date(2024, 2, 13)]),
        ("01/02/2024|2/13/1999", [date(2024, 1, 2), date(1999, 2, 13)]),
        ("01.02.2024", [date(2024, 2, 1)]),
        ('5 March 2024|"Mar 5, 2024"|05-MAR-24', [date(2024, 3, 5)] * 3),
        ("2024-01-05T07:08:09|2024-01-06", [datetime(2024, 1, 5, 7, 8, 9), datetime(2024, 1, 6)]),
        (
            "1/13/2024 1:05 PM|1/13/2024 12:05 AM",
            [datetime(2024, 1, 13, 13, 5), datetime(2024, 1, 13, 0, 5)],
        ),
    ],
)
def test_cells(cells, expected, column):
    assert repr(column(cells)) == repr(expected)


def test_times_with_zones_become_utc(column):
    moment = datetime(2024, 1, 5, 7, tzinfo=UTC)
    assert column("2024-01-05T08:00:00+01:00|2024-01-05 07:00:00 UTC") == [moment] * 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1.5|5O.1|2.5", r"line 3 of .*column 'x' has '5O.1' among numbers.*types="),
        ("1|5O", "'5O'"),
        ("0|1|0|1|O", "'O'"),
        ("1|2|?|?|?", r"'\?'.*na="),
        ("1.5|lost|lost|2.5|lost", "'lost'"),
        ("1|TRUE|2", "'TRUE'"),
        ("$5|$7.50", r"'\$5'.*symbols"),
        ("12%|13%", "'12%'"),
        ("110 hp|93 hp", "'110 hp'.*units"),
        ('"1,234"|5', "decimals or thousands.*decimal="),
        ('2.620|2.875|"2,5"', "line 4.*'2,5'"),
        ("007|7", "leading zeros.*types="),
        ("12345678901234567890|12345678901234567891", "too long.*types="),
        ("01/02/2024|03/04/2024", "day or the month.*types="),
        ("13/02/2024|02/13/2024", "one way"),
        ("2024-01-05 08:00Z|2024-01-05 09:00", "only some name their zone"),
        ("2024-01-05|2024-02-30", "line 3.*'2024-02-30'"),
        ("2024-01-05|2024-01-06|soon", "'soon' among dates"),
    ],
)
def test_refused_cells(cells, message, column):
    with pytest.raises(DataError, match=message):
        column(cells)


def test_marks_in_a_file_with_semicolons(column, write, values):
    assert column("1,234|2,345", ";") == [1.234, 2.345]
    assert column("1.234,5|1.000|7", ";") == [1234.5, 1000.0, 7.0]
    assert column("1.234|2.5", ";") == [1.234, 2.5]
    assert values(write("a;b\n1.234;2,5\n")) == {"a": [1234], "b": [2.5]}
    assert values(write("a;b\n1.234;2.5\n")) == {"a": [1.234], "b": [2.5]}
    with pytest.raises(DataError, match="decimal="):
        column("1.234|2.345", ";")
    assert column("1.234|2.345", ";", decimal=",") == [1234, 2345]
    assert column("1,234|987|12,505", ";") == [1.234, 987, 12.505]
    for cells, sep in ("1,234|987|12,500", ";"), ("1.234|987|2.500", "\t"):
        with pytest.raises(DataError, match="decimal="):
            column(cells, sep)
    assert column("1.234|2.345", ";", decimal=".") == [1.234, 2.345]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ("1.50|5O.1", "text", ["1.50", "5O.1"]),
        ("007|7", str, ["007", "7"]),
        ("007|7", "INT", [7, 7]),
        ('"1"|"2"', float, [1.0, 2.0]),
        ("1.0|2", "integer", [1, 2]),
        ("0|1", bool, [False, True]),
        ("F|F", "logical", [False, False]),
        ("01/02/2024", "dmy", [date(2024, 2, 1)]),
        ("01/02/2024", "mdy", [date(2024, 1, 2)]),
    ],
)
def test_types_option(cells, kind, expected, column):
    assert repr(column(cells, types={"x": kind})) == repr(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"x": "integer"}}, "line 3.*'2.5', which is no whole number"),
        ({"types": {"x": "logical"}}, "logicals"),
        ({"types": {"x": "nmber"}}, "Did you mean 'number'"),
        ({"types": {"X": "text"}}, "Did you mean 'x'"),
        ({"types": "text"}, "types= must map"),
        ({"decimal": ","}, "'2.5'"),
        ({"decimal": ";"}, "decimal= must"),
        ({"encoding": "klingon"}, "encoding= must"),
        ({"skip": -1}, "skip= must"),
        ({"query": "SELECT 1"}, "query= does not apply"),
    ],
)
def test_wrong_options(options, message, column):
    with pytest.raises(DataError, match=message):
        column("1|2.5", **options)


def test_na_replaces_the_markers(column):
    assert column("NA|SE|?|", na="?") == ["NA", "SE", None, ""]
    assert column('1.5|-999|| -999|"-999"', na=[-999]) == [1.5, None, None, None, None]
    with pytest.raises(DataError, match="'NA' among numbers"):
        column("1|NA", na=[""])


def test_codes_of_which_most_are_digits(column):
    tickets = [f"PC {i}" if i % 4 == 0 else str(7000 + i) for i in range(400)]
    assert column("|".join(tickets)) == tickets


def test_the_last_row_counts(write, values):
    rows = "x,y,z,q\n" + '1,0.5,1,"1"\n' * 150_000
    path = write(rows + "2.5,5O.1,,2\n")
    table = values(path, ["x", "z", "q"])
    assert [table[name][-2:] for name in table] == [[1.0, 2.5], [1, None], [1, 2]]
    with pytest.raises(DataError, match=r"line 150,002 .* column 'y' has '5O.1'"):
        values(path, ["y"])


def test_a_glob_is_typed_as_one_table(write, values, tmp_path):
    write("y;x;z\nb;2,5;1\n", "2.csv")
    write("x,y\n1,\n", "1.csv")
    assert values(tmp_path / "*.csv", ["x", "y"]) == {"x": [1.0, 2.5], "y": [None, "b"]}
    with pytest.raises(DataError, match=r"1.csv has no column 'z'"):
        values(tmp_path / "*.csv")


def test_files_of_a_glob_may_differ_in_their_decimal_mark(write, values, tmp_path):
    write("x,y\n1.5,a\n", "1.csv")
    write("x;y\n2,125;b\n", "2.csv")
    assert values(tmp_path / "*.csv")["x"] == [1.5, 2.125]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_json_lines(write, values):
    rows = [{"n": 1, "id": "007", "v": [1, 2], "ok": True, "land": "NA", "odd": {}}] * 1500
    last = {"n": 0.1, "id": "", "v": [0.5, 3], "late": 2**53 + 1, "odd": 1}
    path = write("\ufeff" + lines(*rows) + "\r\n" + lines(last), "rows.JSONL")
    assert relfit.read(path).names == ["n", "id", "v", "ok", "land", "odd", "late"]
    table = values(path, ["n", "id", "v", "ok", "land", "late"])
    assert {name: column[-2:] for name, column in table.items()} == {
        "n": [1.0, 0.1],
        "id": ["007", None],
        "v": [[1.0, 2.0], [0.5, 3.0]],
        "ok": [True, None],
        "land": ["NA", None],
        "late": [None, 2**53 + 1],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines({"x": 1.5}, {"x": "5O.1"}), "line 2 .* 'x' has '5O.1'"),
        (lines({"x": 1}) + '{"x": 2', "line 2 .* not one whole JSON object"),
        (lines([{"x": 1}]), "line 1 .* not one whole JSON object"),
        (lines({"x": {"y": 1}}), "line 1 .* plain values"),
        ('{"x":' * 100_000, "line 1"),
        ("\n", "empty"),
    ],
    ids=range(6),
)
def test_refused_json_lines(text, message, write, values):
    with pytest.raises(DataError, match=message):
        values(write(text, "rows.jsonl"))


@pytest.fixture
def workbook(tmp_path):
    pytest.importorskip("fastexcel")
    openpyxl = pytest.importorskip("openpyxl")

    def save(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def test_workbook(workbook, values):
    rows = [
        [],
        [None, "Results"],
        [None, "x", "n", "code", "ok", "day"],
        [None, 1 / 3, 1, "007", True, date(2024, 1, 5)],
        [],
        [None, 1e-12, "NA", "12", False, None],
    ]
    assert values(workbook(data=rows)) == {
        "x": [1 / 3, 1e-12],
        "n": [1, None],
        "code": ["007", "12"],
        "ok": [True, False],
        "day": [date(2024, 1, 5), None],
    }


@pytest.mark.parametrize("stray", ["5O.1", "#DIV/0!"])
def test_a_late_stray_cell_in_a_workbook(stray, workbook, values):
    path = workbook(data=[[], ["x", "y"], *[[1.5, 1]] * 1100, [stray, 1]])
    assert relfit.read(path).schema(["y"]).types == [pa.int64()]
    with pytest.raises(DataError, match=r"row 1,103 .* column 'x' has"):
        values(path)


def test_choosing_a_sheet(workbook, values, write):
    path = workbook(old=[["x", "y"], [1, 2]], new=[["x", "y"], [3, 4]])
    with pytest.raises(DataError, match=r"'old', 'new'.*sheet="):
        values(path)
    assert values(path, sheet="new") == values(path, sheet=3) == {"x": [3], "y": [4]}
    with pytest.raises(DataError, match="no whole Excel workbook"):
        values(write(path.read_bytes()[:-40], "cut.xlsx"))


def test_a_workbook_s_numbers_are_not_subject_to_its_text_s_decimal_mark(workbook, values):
    path = workbook(data=[["x", "typed", "id"], [1.234, "1.200", 123456789012345]])
    with pytest.raises(DataError, match="decimal="):
        values(path, ["typed"])
    assert repr(values(path, decimal=",")) == repr(
        {"x": [1.234], "typed": [1200], "id": [123456789012345]}
    )


def test_json_numbers_that_are_all_quoted_or_beside_decimal_commas(write, values):
    assert values(write(lines({"x": "1.5", "ok": True}), "a.jsonl")) == {"x": [1.5], "ok": [True]}
    path = write(lines({"x": 1.234}, {"x": "2,5"}), "b.jsonl")
    assert values(path, decimal=",") == {"x": [1.234, 2.5]}


@pytest.mark.parametrize(
    ("last", "message"), [("007", "leading zeros"), ("0x1F", "'0x1F'"), ("4+", r"'4\+'")]
)
def test_a_late_cell_among_many_whole_numbers(last, message, write, values):
    rows = "x,y\n" + "".join(f"{i},1\n" for i in range(20_000))
    assert values(write(rows + " 2.5,1\n"))["x"][-2:] == [19_999.0, 2.5]
    with pytest.raises(DataError, match=f"line 20,002 .*{message}"):
        values(write(f"{rows}{last},1\n"))


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Summe", ""])
@pytest.mark.parametrize("count", [3, 20, 500])
def test_a_row_of_totals_is_refused(label, count, write, workbook, values):
    numbers = list(range(2, count + 2))
    rows = [["id", "x"], *([f"row {i}", i] for i in numbers), [label, sum(numbers)]]
    text = "".join(f'"{name}";{x}\r\n' for name, x in rows) + ";\r\n" * 400
    for path in write(text), workbook(data=rows):
        with pytest.raises(DataError, match=f"(line|row) {count + 2} .* total.*footer=.*footer=0"):
            values(path, ["x"])
        assert values(path, footer=1)["x"] == numbers
        assert values(path, footer=0)["x"] == [*numbers, sum(numbers)]


@pytest.mark.parametrize(
    "rows",
    [
        "a,1 b,2 c,6 Total,9",
        "a,1 b,2 c,6 Total,12",
        "a,1.4 b,-2.4 c,0.4 Total,-0.5",
        "Total,9 a,1 b,2 c,6",
        "a,1 b,2 c,6 Total,9 Mean,3",
        "a,1 b,2 c,6 Average,3",
        "a,1 b,2 Total,3 c,4 d,5 Total,9",
        "a,1 b,2 Subtotal,3 c,4 d,5 Subtotal,9 Total,12",
        "1,10 2,30 3,20 5,10 4,50 15,120",
        "a,10 b,25 c,31 d,38 e,52 Razem,156",
        "Razem,156 a,10 b,25 c,31 d,38 e,52",
        "a,1 b,2 c,6 ,9 Source:ONS,",
        "a,1 b,2 c,6 ,9 ,3",
        "1,10 2,30 3,20 5,10 4,50 3,120",
        "AA,0.4 UA,3.6 US,2.1 All,2.4",
    ],
)
def test_totals_in_other_forms_are_refused(rows, write, values):
    with pytest.raises(DataError, match="looks like a total"):
        values(write("shop,y\n" + rows.replace(" ", "\n")), ["y"])


@pytest.mark.parametrize(
    "rows",
    [
        "Shell,1 Total,2 Shell,3 Total,6",
        "Shell,4 BP,7 Eni,2 Total,5",
        "Shell,4 BP,7 Total,8 Eni,2",
        "Total,5 Shell,4 BP,7",
        "Poor,1 Good,7 Average,2",
        "Good,4 Poor,2 Average,3 Good,4 Poor,1",
        "a,1 b,1 a,1 b,1 a,1 b,5",
        "1,2 5,4 2,1 4,5 3,3 3,3",
        "a,1 b,2 ,3",
        "1,1 2,2 3,3",
        "a,0 b,0 c,0 Total,0",
    ],
)
def test_rows_that_add_up_nothing_are_data(rows, write, values):
    expected = [int(row.partition(",")[2]) for row in rows.split()]
    assert values(write("firm,y\n" + rows.replace(" ", "\n")))["y"] == expected


def test_excel_day_numbers_are_dates_on_request(write, values):
    path = write("day;at\n45292;45292,75\n61;25569\n;2958465,999988\n")
    assert values(path, types={"day": "excel-date", "at": "excel-date"}) == {
        "day": [date(2024, 1, 1), date(1900, 3, 1), None],
        "at": [datetime(2024, 1, 1, 18), datetime(1970, 1, 1), datetime(9999, 12, 31, 23, 59, 59)],
    }
    with pytest.raises(DataError, match="excel-date"):
        values(path, ["day"], types={"day": "date"})
    with pytest.raises(DataError, match=r"line 3 .* '20240101', which is no real date"):
        values(write("day,x\n45292,1\n20240101,2\n"), types={"day": "excel-date"})


@pytest.mark.parametrize("name", ["start", "start_date", "DOB", "born", "createdAt", "Enddatum"])
def test_excel_day_numbers_under_the_name_of_a_date_are_refused(name, write, values):
    path = write(f"{name},mileage,steps per day,day\n45292,45292,45292,1\n45300,45300,45300,2\n")
    with pytest.raises(DataError, match=f"line 2 .*'{name}' has '45292'.*excel-date"):
        values(path)
    assert values(path, types={name: "integer"})["mileage"] == [45292, 45300]


def test_a_column_that_was_fitted_as_numbers_is_numbers_in_prediction(write):
    model = relfit.lm("y ~ start", {"y": [1, 3, 2], "start": [10_000, 30_000, 20_000]})
    assert model.predict(write("start\n40000\n")) == pytest.approx([4])


@pytest.mark.parametrize(
    ("cells", "years"),
    [
        ("3/15/55|3/15/63|3/15/75|3/15/99", [1955, 1963, 1975, 1999]),
        ("15-Mar-55|15-Mar-63", [1955, 1963]),
        ("15.03.12|15.03.75", [2012, 1975]),
    ],
)
def test_a_century_is_not_guessed(cells, years, column):
    with pytest.raises(DataError, match=r"line \d .* could be in 19\d\d or 20\d\d.*first_year="):
        column(cells)
    assert column(cells, first_year=1930) == [date(year, 3, 15) for year in years]


def test_years_round_2000_need_no_century(column):
    assert column("3/15/98|3/15/01") == [date(1998, 3, 15), date(2001, 3, 15)]


@pytest.mark.parametrize(
    "other", ["NORTH", "north.", "\uff4eorth", "no\u200brth", "north\0", '"North"']
)
def test_a_label_that_is_typed_in_two_ways_is_refused(other, column, tiny_chunks):
    cells = "north|" + "south|" * 30 + other
    with pytest.raises(DataError, match=r"line 33 .* but also 'north'.*types="):
        column(cells)
    assert len(set(column(cells, types={"x": "text"}))) == 3


def test_labels_are_compared_across_files_but_not_in_a_data_frame(write, values, tmp_path):
    write("sex,y\nf,1\nm,2\n", "1.csv")
    write("sex,y\nF,1\n", "2.csv")
    with pytest.raises(DataError, match=r"line 2 of .*2.csv.* 'F' but also 'f'"):
        values(tmp_path / "*.csv")
    assert values(tmp_path / "*.csv", ["y"]) == {"y": [1, 2, 1]}
    assert values({"sex": ["f", "F"]}) == {"sex": ["f", "F"]}


def test_an_accent_that_is_typed_in_two_ways_is_one(column):
    assert column("Malmo\u0308|Malm\u00f6|Lund") == ["Malm\u00f6", "Malm\u00f6", "Lund"]


def test_predictions_line_up_with_a_workbook_s_empty_rows(workbook):
    model = relfit.lm("y ~ x", {"y": [2.5, 2.5, 3.5, 5.5], "x": [1, 2, 3, 4]})
    predicted = model.predict(workbook(data=[["x", "z"], [1, 1], [], [3, 1]]))
    assert predicted == pytest.approx([2, math.nan, 4], nan_ok=True)


def test_a_merged_cell_holds_for_all_its_rows(tmp_path, values):
    index = pd.MultiIndex.from_product([["north", "south"], [1, 2, 3]], names=["region", "month"])
    frame = pd.DataFrame({"y": [4, 1, 8, 3, 9, 2]}, index)
    frame.to_excel(tmp_path / "book.xlsx", startrow=2, startcol=27)
    assert values(tmp_path / "book.xlsx") == frame.reset_index().to_dict("list")


def test_a_formula_that_was_never_computed_is_not_missing(workbook, values):
    path = workbook(data=[["x", "y"], [1, 2], [2, "=A3*20"], [4, 7]])
    assert values(path, ["x"]) == {"x": [1, 2, 4]}
    with pytest.raises(DataError, match=r"row 3 .* 'y' has a formula"):
        values(path)


def test_a_json_key_in_two_letter_cases_is_refused(write, values):
    path = write('{"n": 1, "price": 2, "t": 1, "T": 2}\n{"n": 2, "Price": 3}\n', "t.jsonl")
    assert values(path, ["n", "T"]) == {"n": [1, 2], "T": [2, None]}
    with pytest.raises(DataError, match="'price' in some lines, and 'Price' in others"):
        values(path, ["price"])


def test_json_has_to_quote_its_dates(tmp_path):
    row = {"day": "2024-01-31", "at": "2024-01-31T08:00:00Z", "version": "1.2.24", "x": 1}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    [read] = next(relfit.read(tmp_path / "a.jsonl").batches()).to_pylist()
    assert read["day"] == date(2024, 1, 31)
    assert read["at"].hour == 8
    assert read["version"] == "1.2.24"
