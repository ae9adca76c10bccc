"""Delimited files as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import random
import subprocess
import sys
import zipfile

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import relfit
from relfit.errors import DataError
from tests.io.text.dressing import dressed, random_table

CLEAN = {"name": ["a b", "c", "d"], "x": [1.5, None, -3.0], "n": [1, 2, 30]}
BODY = "a b,1.5,1\nc,NA,2\nd,-3,30\n"
TEXT = "name,x,n\n" + BODY
FORMS = {
    "clean": TEXT,
    "no last line end": TEXT.rstrip(),
    "byte-order mark": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed line ends": "name,x,n\r\na b,1.5,1\nc,NA,2\rd,-3,30\r\n",
    "tabs": TEXT.replace(",", "\t"),
    "pipes": TEXT.replace(",", "|"),
    "double colons": TEXT.replace(",", "::"),
    "decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal commas": TEXT.replace("1.5", '"1,5"'),
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "title": "Results\n" + TEXT,
    "titles and blanks": "\nResults, 2024\nMade by: me\n\n" + TEXT,
    "padded title": "Results,,\n,,\n" + TEXT,
    "title as wide as the table": "Results, by arm, final\n\n" + TEXT,
    "title with a comma for each column": "Motor claims, all regions, 2024 extract\n" + TEXT,
    "title with a date": "Exported,2024-01-05,\n" + TEXT,
    "comments": "# name, x, n\n# more\n" + TEXT,
    "title over semicolons": "Results, final\n" + TEXT.replace(",", ";").replace(".", ","),
    "blank rows": 'name,x,n\n\na b,1.5,1\n   \nc,NA,2\n,,\n"","",""\nd,-3,30\n , ,\n\n',
    "trailing separators": TEXT.replace("\n", ",,\n"),
    "trailing separators in rows": "name,x,n\n" + BODY.replace("\n", ",\n"),
    "trailing separator in header": "name,x,n,\n" + BODY,
    "leading separators": "," + TEXT.replace("\n", "\n,"),
    "spaces": TEXT.replace(",", " , "),
    "spaces before quotes": 'x, "name", n\n1.5, "a b", 1\nNA, "c", 2\n-3, "d" , 30\n',
    "all quoted": '"name","x","n"\n"a b","1.5","1"\n"c","NA","2"\n"d","-3","30"\n',
    "write.csv": '"","name","x","n"\n"1","a b",1.5,1\n"2","c",NA,2\n"3","d",-3,30\n',
    "write.csv2": '"";"name";"x";"n"\n"1";"a b";1,5;1\n"2";"c";NA;2\n"3";"d";-3;30\n',
    "write.table": '"name" "x" "n"\n"1" "a b" 1.5 1\n"2" "c" NA 2\n"3" "d" -3 30\n',
    "write.table with tabs": "name\tx\tn\n1\ta b\t1.5\t1\n2\tc\tNA\t2\n3\td\t-3\t30\n",
    "aligned": '  name    x   n\n "a b"  1.5   1\n     c   NA   2 \n     d   -3  30\n',
    "padded title with commas, over tabs": "Claims, all regions, final\t\t\n"
    + TEXT.replace(",", "\t").replace(".", ","),
    "two titles with commas, over semicolons": "Claims, final\nOslo, May\n"
    + TEXT.replace(",", ";").replace(".", ","),
    "two rows of names": "Who,Values,\n" + TEXT,
    "pandas index": ",name,x,n\n0,a b,1.5,1\n1,c,,2\n2,d,-3.0,30\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_gives_the_clean_result(form, write, values):
    assert values(write(FORMS[form])) == CLEAN


@pytest.mark.parametrize("form", FORMS)
def test_gives_the_clean_result_gzipped_in_many_chunks(form, write, values, tiny_chunks):
    assert values(write(gzip.compress(FORMS[form].encode()), "TABLE.CSV.GZ")) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n\n2\n  \nNA\n", {"x": [1, 2, None]}),
        ('x\n1\n""\n2\n', {"x": [1, None, 2]}),
        ('"x"\n1,5\n2,5\n', {"x": [1.5, 2.5]}),
        ("Claims, final\n\na,x\nu,1\n", {"a": ["u"], "x": [1]}),
        ("Exported,2024-01-05\na,x\nu,1\n", {"a": ["u"], "x": [1]}),
        ("Title\nland,1990,1991\nPeru,5,6\n", {"land": ["Peru"], "1990": [5], "1991": [6]}),
        ("a, b\n\n0,1\n2,3\n", {"a": [0, 2], "b": [1, 3]}),
        ("a,b,\nu,v,\nw,x,note\n", {"a": ["u", "w"], "b": ["v", "x"], "V3": [None, "note"]}),
        ("a,v\nu,1|2|3\nw,4|5|6\n", {"a": ["u", "w"], "v": ["1|2|3", "4|5|6"]}),
        ("street\n12 Main\n5 High\n", {"street": ["12 Main", "5 High"]}),
        ("a\nu\nv\nw;x\n", {"a": ["u", "v", "w;x"]}),
        ('n,at\n1,"Main St\nOslo, Norway"\n', {"n": [1], "at": ["Main St\nOslo, Norway"]}),
        ("x\n1,5\n2,5\n3\n", {"x": [1.5, 2.5, 3.0]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("Title\nSubtitle\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("a;b\n1;2\n\xa0\n", {"a": [1], "b": [2]}),
        ("home town\nNew York\nSan Jose\n", {"home town": ["New York", "San Jose"]}),
        ("town\nNew York\nOslo\n", {"town": ["New York", "Oslo"]}),
        ("a,b\nu,v\nw,x\n", {"a": ["u", "w"], "b": ["v", "x"]}),
        ("a,b\nu,\nw,\n", {"a": ["u", "w"], "b": [None, None]}),
        ("a,b\n\nu,v\nw,x\n", {"a": ["u", "w"], "b": ["v", "x"]}),
        ("Title\na,b\nu,v\nw,x\n", {"a": ["u", "w"], "b": ["v", "x"]}),
        ("a,b\n", {"a": [], "b": []}),
        ('"a" "b"\n"1" "u v" "w"\n"2" "x" "y"\n', {"a": ["u v", "x"], "b": ["w", "y"]}),
        ("0,1\n0.5,1\n2,3\n", {"0": [0.5, 2], "1": [1, 3]}),
        ("a,A\n1,2\n", {"a": [1], "A": [2]}),
        ("a,,c\n1,2,3\n", {"a": [1], "V2": [2], "c": [3]}),
        ("a,b\nNA,NA\n1,2\n", {"a": [None, 1], "b": [None, 2]}),
        (",x\nu,1\nv,2\n", {"x": [1, 2]}),
        ("land,1990,1991\nPeru,5,6\n", {"land": ["Peru"], "1990": [5], "1991": [6]}),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", {"id": [1, 2], "tags": ["a|b|c", "d|e|f"]}),
        ("a, kg;b, m\n1,5;2,5\n", {"a, kg": [1.5], "b, m": [2.5]}),
        ('a,b\n5" pipe,1\n6" pipe,2\n', {"a": ['5" pipe', '6" pipe'], "b": [1, 2]}),
        ('a,b\n"say \\"x, y\\"",1\n', {"a": ['say "x, y"'], "b": [1]}),
        ('a,b\n"u\n\n,\nv",1\n,\n', {"a": ["u\n\n,\nv"], "b": [1]}),
    ],
)
def test_small_and_odd_tables(text, expected, write, values):
    assert values(write(text)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n,,\n", "is empty"),
        (TEXT + "e,1\n", "line 5 of .*table.csv has 2 fields where 3"),
        (TEXT.replace("\n", "\r\n") + "e,1,2,3\r\n", "line 5 .* has 4 fields"),
        ("x,y\n1,2,5\n2,3,5\n3,4,5\n", "line 2 .* has 3 fields where 2"),
        ("x,y\n1,2\n2,3,5\n3,4,5\n4,4,5\n", "line 3 .* has 3 fields where 2"),
        (TEXT + '"e,1,2\nf,1,2\n', "line 5 .* quote that never closes"),
        (TEXT + '"e,1,2\n"f,1,2\n', "line 5 .* quote that never closes"),
        ("x\n5O.1\n1\n2\n3\n4\n", "line 2 .* column 'x' has '5O.1'"),
        ("id,x\n\na,n/a\nb,1\nc,2\n", "line 3 .* column 'x' has 'n/a'"),
        (BODY, "no header.*columns="),
        ("0,1\n1,1\n0,0\n", "no header.*columns="),
        ("ann,0,1\nbob,3,4\ncy,5,6\n", "no header.*columns="),
        ((TEXT + "é,1,2\n").encode("cp1252"), "line 5 .*0xE9.*UTF-8.*encoding="),
        (TEXT.encode("utf-16"), "UTF-8.*encoding="),
        (TEXT.encode("utf-16-le"), "UTF-8.*encoding="),
        (gzip.compress(TEXT.encode(), mtime=0)[:-12], "cut short"),
        ("a,a,b\n1,2,3\n", "2 columns named 'a'"),
    ],
)
def test_refuses(content, message, write, values):
    with pytest.raises(DataError, match=message):
        values(write(content))


def test_a_repeated_name_does_not_hinder_the_others(write, values):
    assert values(write("a,a,b\n1,2,3\n"), ["b"]) == {"b": [3]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding(encoding, write, values, tiny_chunks):
    path = write(("é,n\n" + "Köln,1\n" * 40).encode(encoding))
    assert values(path, encoding=encoding) == {"é": ["Köln"] * 40, "n": [1] * 40}


def test_columns_name_a_file_without_a_header(write, values):
    path = write('1::Heat (1995)::4.5\n2::"Up", Again: II::3\n', "movies.dat")
    expected = {"id": [1, 2], "title": ["Heat (1995)", '"Up", Again: II'], "stars": [4.5, 3.0]}
    assert values(path, sep="::", columns=list(expected)) == expected
    with pytest.raises(DataError, match=r"2 names.*3 fields"):
        values(path, sep="::", columns=["id", "title"])


def test_columns_select_from_a_header(write, values):
    assert list(values(write(TEXT), columns=["n", "x"]).items()) == [
        ("n", CLEAN["n"]),
        ("x", CLEAN["x"]),
    ]
    with pytest.raises(DataError, match=r"no column 'nam'. Did you mean 'name'"):
        values(write(TEXT), columns=["nam", "x"])


def test_skip_settles_the_header(write, values):
    assert values(write("5,7\n1,2\n"), skip=0) == {"5": [1], "7": [2]}
    assert values(write("p,q\na,b\nu,v\n"), skip=1) == {"a": ["u"], "b": ["v"]}
    assert values(write("p,q\n1,2\n"), skip=1, columns=["a", "b"]) == {"a": [1], "b": [2]}


QUICK = settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@QUICK
@given(
    rows=st.lists(
        st.tuples(
            st.text('ab ,;\t|"\n\ré', max_size=8).map(lambda text: f"w{text}w"),
            st.floats(allow_nan=False).filter(lambda x: len(str(x).partition(".")[2]) != 3),
            st.integers(-(2**63), 2**63 - 1),
        ),
        min_size=1,
        max_size=25,
    ),
    sep=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_reads_what_python_writes(rows, sep, end, quoting, write, values, tiny_chunks):
    text = io.StringIO()
    csv.writer(text, delimiter=sep, lineterminator=end, quoting=quoting).writerows(["txn", *rows])
    columns = map(list, zip(*rows, strict=True))
    assert values(write(text.getvalue()), types={"t": "text"}, quote='"') == dict(
        zip("txn", columns, strict=True)
    )


@settings(QUICK, max_examples=300)
@given(st.lists(st.sampled_from([*'a1,;."\n\n\r\t -', "NA", "::", "\ufeff", "\xa0"]), max_size=30))
def test_any_text_is_read_or_refused_clearly(write, values, tiny_chunks, pieces):
    try:
        table = values(write("".join(pieces)))
    except DataError as error:
        assert "table.csv" in str(error)  # noqa: PT017
    else:
        assert len({len(column) for column in table.values()}) == 1


def test_a_changed_file_is_refused(write):
    source = relfit.read(write(TEXT))
    source.schema(["x"])
    write(TEXT + BODY)
    with pytest.raises(DataError, match="has changed"):
        list(source.batches(["x"]))


def test_a_small_file_loads_no_large_library(write):
    script = (
        "import sys, relfit; list(relfit.read(sys.argv[1]).batches());"
        "print({'pandas', 'duckdb', 'pyarrow.fs', 'pyarrow.dataset'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write(FORMS["write.csv2"])]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("header", ["Y,ZONE,AGE,W", "Y,Zone,Age,W"])
def test_a_header_in_another_case_gives_the_same_model(header, write):
    rows = "\n1,a,20,1\n3,b,30,2\n4,a,45,1\n9,b,50,3\n7,b,38,1\n"
    clean = write("y,zone,age,w" + rows, "clean.csv")
    other = write(header + rows)
    expected, model = (relfit.lm("y ~ zone + age", path, weights="w") for path in (clean, other))
    assert model.coef == expected.coef
    assert model.residuals().tolist() == expected.residuals().tolist()
    assert expected.predict(other).tolist() == expected.predict(clean).tolist()


def test_case_counts_beside_a_name_that_matches_or_a_twin(write):
    with pytest.raises(relfit.Error, match=r"no column 'X'\. Did you mean 'x'"):
        relfit.lm("y ~ X", write("y,x\n1,2\n2,3\n4,4\n"))
    with pytest.raises(relfit.Error, match=r"no column 'ab'\. Did you mean"):
        relfit.lm("y ~ ab", write("Y,Ab,AB\n1,2,3\n2,3,1\n4,4,0\n"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,z\n1,1\n,\n3,1\n", [2, None, 4]),
        ("X,Z\n,\n1,1\n\n , \nNA,NA\n3,1\n,\n,\n", [None, 2, None, None, 4]),
        ("x,z\n" + "1,1\n,\n" * 40, [2, None] * 39 + [2]),
        ("x\n1\n\n3\n\n", [2, None, 4]),
    ],
)
def test_predictions_line_up_with_empty_rows(text, expected, write, tiny_chunks):
    model = relfit.lm("y ~ x", {"y": [2.5, 2.5, 3.5, 5.5], "x": [1, 2, 3, 4]})
    predicted = [None if math.isnan(x) else round(x, 9) for x in model.predict(write(text))]
    assert predicted == expected


@pytest.mark.parametrize(
    "text",
    [
        "student name,test score\nann,absent\nbob,1\ncy,3\n",
        "student name, test score\nann,absent\nbob,1\ncy,3\n",
        "student name;test score\n\nann;absent\nbob;1\ncy;3\n",
        "Class 7\nstudent name,test score\nann,absent\nbob,1\ncy,3\n",
        ",test score\nann,absent\nbob,1\ncy,3\n",
        "test score\nabsent\n1\n3\n",
        "student name,test score,art score\nann,absent,ill\nbob,1,2\ncy,3,4\n",
        "student name,test score,art score\n\nann,absent,ill\nbob,1,2\ncy,3,4\n",
    ],
)
def test_a_line_that_can_be_the_header_is_not_passed_over(text, write, values):
    with pytest.raises(DataError, match=r"'absent'.*skip=|skip=.*'absent'"):
        values(write(text))
    assert values(write(text), na=["absent", "ill"])["test score"] == [None, 1, 3]


@pytest.mark.parametrize("seed", range(8))
def test_a_dressed_table_is_that_table_or_an_error(seed, write, values):
    rng, read = random.Random(seed), 0
    for _ in range(50):
        table = random_table(rng)
        text = dressed(rng, table)
        try:
            found = values(write(text))
        except DataError as error:
            assert "skip=" in str(error), text  # noqa: PT017
        else:
            assert list(found.items()) == list(table.items()), text
            read += 1
    # Only a title as wide as the table may be refused, and under half the files have any title.
    assert read > 25


SONGS = 'title\tplays\n"Best of\t1\nMiddle\t2\nSingle 12"\t3\nLast\t4\n'


@pytest.mark.parametrize("sep", ["\t", ",", "::"])
@pytest.mark.parametrize("above", [0, 5_000])
def test_stray_quotes_do_not_join_rows(sep, above, write, values):
    path = write(SONGS.replace("\n", "\n" + "Early song\t0\n" * above, 1).replace("\t", sep))
    with pytest.raises(DataError, match=f'line {above + 2:,} .* 2 lines further down.*quote=""'):
        values(path)
    assert values(path, quote="")["title"][above:] == ['"Best of', "Middle", 'Single 12"', "Last"]
    assert values(path, quote='"')["plays"][above:] == [3, 4]


def zipped(content, *names):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name in names:
            packed.writestr(name, content)
    return archive.getvalue()


PACKERS = {
    "csv.zip": lambda content: zipped(content, "sales.csv", "__MACOSX/._sales.csv"),
    "csv.zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "csv.bz2": bz2.compress,
    "csv.xz": lzma.compress,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_files(suffix, write, values, tiny_chunks):
    packed = PACKERS[suffix]((TEXT + BODY * 20).encode())
    assert values(write(packed, f"sales.{suffix}")) == {k: v * 21 for k, v in CLEAN.items()}
    with pytest.raises(DataError, match="cut short"):
        values(write(packed[:-30], f"cut.{suffix}"))


def test_a_zip_archive_holds_one_table_of_any_text_format(write, values):
    assert values(write(zipped('{"x": 1}', "rows.jsonl"), "rows.zip")) == {"x": [1]}
    with pytest.raises(DataError, match=r"2 files \('a.csv', 'b.csv'\).*Unpack"):
        values(write(zipped(TEXT, "a.csv", "b.csv"), "both.zip"))


def test_half_of_an_emoji_in_json_is_the_replacement_character(write, values):
    notes = ["cut \ud83d", "\ude00 cut", "whole \U0001f600", "a \\ud83d path"]
    path = write("".join(json.dumps({"note": note}) + "\n" for note in notes), "notes.jsonl")
    assert values(path) == {"note": ["cut \ufffd", "\ufffd cut", *notes[2:]]}


def test_footer_leaves_out_the_last_lines(write, values, tiny_chunks):
    path = write(TEXT + "\nTotal,-1.5,33\nSource: a survey\n,,\n\n")
    with pytest.raises(DataError, match="footer="):
        values(path)
    assert values(path, footer=2) == CLEAN
    with pytest.raises(DataError, match="footer=9"):
        values(path, footer=9)


def test_a_name_matches_however_its_accent_is_typed(write):
    model = relfit.lm("y ~ größe", write("y,gro\u0308ße\n1,0\n3,1\n5.5,2\n"))
    assert model.coef["größe"] == pytest.approx(2.25)


def test_a_note_past_the_header_does_not_shift_the_columns(write, values):
    with pytest.raises(DataError, match=r"line 3 .* has 3 fields where 2"):
        values(write("dose\tweight\n1.5\t10\t\n2.5\t20\tcheck\n4.1\t33\t\n"))
