"""Files as people really save them.

Each gives the clean file's result, or a message that names the line and the cause.
"""

import csv
import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearvote.files import delimited
from nearvote_client import InvalidInputError
from tests.commands import written

HEADER = ["id", "income", "rate", "home", "since", "insured", "label"]
ROWS = [
    ["x1", 1234.5, 0.125, "rent", datetime.date(2024, 1, 31), True, "007"],
    ["x2", -30, 0.07, "own, outright", datetime.date(2023, 2, 1), False, "7"],
    ["x3", None, 1e-3 / 3, "None", None, None, "refusé"],
    ["x4", 56000, None, None, datetime.date(2020, 12, 3), True, "7"],
]
COLUMNS = dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))


def text(separator=",", spell=None, header=HEADER, end="\n", missing="", **options):
    """`spell` maps a type to how its cells are written."""
    rows = [
        [missing if c is None else (spell or {}).get(type(c), str)(c) for c in row] for row in ROWS
    ]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\r\n", **options)
    writer.writerows([header, *rows])
    return buffer.getvalue().replace("\r\n", end)


def numbers(spell):
    return {int: spell, float: spell}


def dates(layout):
    return {datetime.date: lambda day: day.strftime(layout)}


def workbook(title=()):
    book = openpyxl.Workbook()
    for row in (*title, HEADER, *ROWS):
        book.active.append(row)
    book.create_sheet("blank")
    book.create_sheet("notes", 0).append(["Read me"])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SAVED = {
    "clean.csv": text(),
    "windows.CSV": "\ufeff" + text(end="\r\n"),
    "old-mac.csv": text(end="\r").rstrip(),
    "quoted.csv": text(quoting=csv.QUOTE_ALL),
    "semicolons.csv": "sep=;\n" + text(";", numbers(lambda n: str(n).replace(".", ","))),
    "german.csv": text(
        ";", numbers(lambda n: f"{n:,}".translate({44: ".", 46: ","})) | dates("%d.%m.%Y")
    ),
    "money.csv": text(spell=numbers(lambda n: f"${n:,}" if n > 0 else f"(${-n})")),
    "percent.csv": text().replace("0.125", "12.5%").replace("0.07", "7 %"),
    "tabs.tsv": text("\t"),
    "bars.txt": text("|"),
    "spaces.csv": text("|")
    .replace("own, outright", '"own,  outright"')
    .replace("|", " , ")
    .replace(' "own', '"own')
    .replace("rent", '"rent"'),
    "na.csv": text(missing="NA"),
    "null.csv": text(missing="null"),
    "case.csv": text(header=[name.upper() for name in HEADER])
    .replace("rent", "Rent")
    .replace("True", "TRUE"),
    "title.csv": "Loans, by income\nlabel\n\n"
    + text().replace("\nx2", "\n,,,,,,\n \n\nx2")
    + "\n\n",
    "trailing.csv": text(end=",\n").replace("label,", "label"),
    "index.csv": pd.read_csv(io.StringIO(text()), dtype=str, keep_default_na=False).to_csv(),
    "day-first.csv": text(spell=dates("%d/%m/%Y")),
    "month-first.csv": text(spell=dates("%m/%d/%Y 12:00 AM")),
    "month-names.csv": text(spell=dates("%B %d, %Y")),
    "short-months.csv": text(spell=dates("%d-%b-%Y")),
    "zoned.csv": text(spell=dates("%Y/%m/%d 02:00:00+02:00")),
    "zipped.csv.gz": gzip.compress(text().encode()),
    "lines.jsonl": "\n".join(
        json.dumps(dict(zip(HEADER, row, strict=True)), default=str) for row in ROWS
    ),
    "typed.parquet": pd.DataFrame(COLUMNS).astype({"home": "category"}).to_parquet(),
    "book.xlsx": workbook(),
    "titled.xlsx": workbook([[], ["Loans"], []]),
}


def save(name, content):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("name", SAVED)
def test_every_form_fits_and_scores_as_the_table_itself(run, client, name):
    features = {column: COLUMNS[column] for column in HEADER[1:-1]}
    expected = client.fit("direct", features, COLUMNS["label"], ids=COLUMNS["id"], k=4).kneighbors(
        features
    )[0]
    output = run(f"fit m {save(name, SAVED[name])} --target label --id id --k 1").lower()
    assert "4 rows, 5 features; classify label" in output
    assert (
        "number: income, rate\n  category: home (3)\n  date: since\n  boolean: insured\n  id: id"
        in output
    )
    np.testing.assert_allclose(
        client.model("m").kneighbors(features, k=4)[0], expected, rtol=1e-14, atol=1e-15
    )
    for model in ("m", "direct"):
        run(f"score {model} {name} --output out.csv --id id --k 1 --neighbors")
        rows = written("out.csv")
        assert [(row["id"], row["prediction"], row["neighbor_1"]) for row in rows] == [
            (r[0], r[-1], r[0]) for r in ROWS
        ]
        assert max(float(row["distance_1"]) for row in rows) < 1e-14
        assert rows[3]["flags"].lower() == "missing rate; missing home"


@pytest.mark.parametrize(
    "name", ["clean.csv", "zipped.csv.gz", "lines.jsonl", "typed.parquet", "book.xlsx"]
)
def test_standard_input(run, name):
    source = f"- --format {name.partition('.')[2]}"
    run(f"fit m {source} --target label --id id --k 1", given=SAVED[name])
    run(f"score m {source} --output out.csv", given=SAVED[name])
    assert [row["prediction"] for row in written("out.csv")] == COLUMNS["label"]


def test_a_glob_is_read_in_natural_order_and_each_file_by_its_own_header(run):
    save("part-10.csv", "y;x\nc;3,5\n")
    save("part-9.csv", "x,y\n1,a\n2,b\n")
    run("fit m part-*.csv --target y --k 1")
    run("score m part-*.csv --output out.csv --keep x")
    assert [(row["x"], row["prediction"]) for row in written("out.csv")] == [
        ("1", "a"),
        ("2", "b"),
        ("3,5", "c"),
    ]


def test_vectors_and_matrices(run):
    vectors = np.random.default_rng(0).random((5, 3))
    pd.DataFrame({"v": list(vectors), "y": [1, 2, 3, 4, 5]}).to_parquet("v.parquet")
    save("v.jsonl", "".join(json.dumps({"v": v}) + "\n" for v in [*vectors.tolist(), [1], None]))
    run("fit m v.parquet --target y --task classify --k 1")
    run("score m v.jsonl --output out.csv", exit_code=3)
    assert [row["prediction"] or row["error"][-9:] for row in written("out.csv")] == [
        *"12345",
        "3 numbers",
        "s missing",
    ]
    np.save("x.npy", vectors)
    np.save("y.npy", list("abcde"))
    np.savetxt("headless.csv", vectors, delimiter=",")
    run("fit bare x.npy --target y.npy --k 1")
    run("score bare x.npy headless.csv --output out.csv")
    assert [row["prediction"] for row in written("out.csv")] == list("abcde") * 2


def test_what_is_left_out_is_counted_and_spellings_are_kept(run):
    lines = [f"{i:03},0{i % 2}501,{i * i},UK,{['1.0', '2.0'][i % 2]}" for i in range(20)]
    save(
        "in.csv",
        "\n".join(
            ["customer_id,zip,x,country,y", *lines, "", "020,00501,5,UK,", "021,00501,5,UK,NA"]
        ),
    )
    output = run("fit m in.csv --target y --k 1")
    for line in (
        "category: zip (2)",
        "identify a row: customer_id",
        "constant: country",
        "2 rows with no",
        "1 empty row",
    ):
        assert line in output
    run("score m in.csv --output out.csv --id customer_id")
    assert list(written("out.csv")[1].values())[:2] == ["001", "2.0"]


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        (
            "x,y\n1,a\n\n2,b\n3O,c\n",
            "in.csv, line 5: column 'x' is '3O', which is not a number",
            "--categories x",
        ),
        (
            'n,x,y\n"two\nlines",1,a\nb,2\n',
            "line 4: the row has 2 cells, and the header has 3",
            None,
        ),
        (
            "x;y\n1,234;a\n2;b\n",
            "line 2: column 'x' is '1,234', which could be thousands",
            "--decimal ,",
        ),
        (
            "x;y\n1.234;a\n2;b\n",
            "line 2: column 'x' is '1.234', which could be thousands",
            "--decimal .",
        ),
        ("x,y\n01/02/2024,a\n03/02/2024,b\n", "line 2: .* day or the month first", "--dates dmy"),
        ("x,y\n13/02/2024,a\n14/02/2024,a\n02/15/2024,b\n", "line 4: .* file's order of dmy", None),
        ("x,y\n2024-02-01,a\n2024-02-30,b\n", "line 3: .*'2024-02-30', which is not a date", None),
        ("x,y\n13/02/24,a\n", "line 2: .* four digits", None),
        (
            "x,y\n1,good\n2,good\n3,Good\n",
            "line 4: the label 'Good' differs from 'good'",
            "--label-case merge",
        ),
        ("x,y\n1,0.5\n2,1.5\n3,l.5\n", "line 4: column 'y' is 'l.5'", "--task classify"),
        ("x,z,y\n1,2,a\n3,4,b\n,,c\n", "line 4: every feature is missing", None),
        ("x,y\n1,a\n1e999,b\n", "line 3: column 'x' is infinite", None),
        ('x,y\n1,a\n2,"b\n3,c\n', "on line 3, a quote is not closed", None),
        ('x,n,y\n1,"p,a\n2,q,b\n3,"r",c\n', "on line 2, a quote is not closed", None),
        ("x,X ,x,y\n1,2,3,a\n", "two columns named 'x'", None),
        ("x,z\n1,2\n", "no column 'y'; it has x, z", None),
        ("y,x\na,1\nb,2\nTotal,3\n", "line 4: the row starts with 'Total'", None),
        ("x,y\n", "no rows", None),
        ("", "is empty", None),
        ("x,y\n1,é\n".encode("cp1252"), "not UTF-8", None),
    ],
)
def test_a_doubtful_file_names_its_line_and_cause(run, client, content, message, fix):
    with pytest.raises(InvalidInputError, match=message):
        run(f"fit m {save('in.csv', content)} --target y")
    assert client.models() == []
    if fix:
        assert f"m: {len(content.split()) - 1} rows" in run(f"fit m in.csv --target y {fix}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "in.jsonl",
            '{"incme": 1, "y": "a"}\n' + '{"income": 1, "y": "a"}\n' * 2,
            "line 1: there is no key 'income'",
        ),
        ("in.jsonl", '{"x": 1, "y": "a"}\n{"x": 1,\n', "line 2: the line is not a JSON object"),
        ("in.csv.gz", gzip.compress(b"x,y\n1,a\n")[:-9], "cannot read in.csv.gz"),
        ("in.parquet", "x,y\n", "cannot read in.parquet"),
        ("in.xlsx", "x,y\n", "cannot read in.xlsx"),
        ("in.npy", "x,y\n", "cannot read in.npy"),
        ("in.dat", "x,y\n", "pass --format"),
    ],
)
def test_a_damaged_file_names_its_cause(run, name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        run(f"fit m {save(name, content)} --target y")


def test_a_workbook_with_two_tables_needs_a_choice(run):
    with pd.ExcelWriter("in.xlsx") as writer:
        for name, n_rows in (("old", 2), ("new", 3)):
            pd.DataFrame({"x": range(n_rows), "y": "a"}).to_excel(
                writer, sheet_name=name, index=False, startcol=1
            )
    with pytest.raises(InvalidInputError, match="sheets old, new"):
        run("fit m in.xlsx --target y")
    assert "3 rows" in run("fit m in.xlsx --target y --sheet new")


CELLS = st.text('ab"\n', max_size=5).map(lambda cell: f"x{cell}x")


@given(st.lists(st.lists(CELLS, min_size=1, max_size=4), max_size=30), st.integers(8, 60))
def test_rows_and_lines_do_not_depend_on_where_blocks_end(monkeypatch, rows, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    rows = [["1", "2", "3"], *rows]
    csv.writer(buffer := io.StringIO()).writerows([["p", "q", "r"], *rows])
    found = [
        (
            block.lines[row],
            None if row in block.faults else [c[row].as_py() for c in block.columns.values()],
        )
        for block in delimited.read_delimited(io.BytesIO(buffer.getvalue().encode()), ["p"])
        for row in range(len(block))
    ]
    lines = np.cumsum([2] + [1 + "".join(row).count("\n") for row in rows])
    assert found == [
        (line, row if len(row) == 3 else None) for line, row in zip(lines, rows, strict=False)
    ]
