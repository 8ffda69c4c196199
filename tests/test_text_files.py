"""Lists of items and graphs, as people save them."""

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import foamjax as fj
from foamjax.files.items import read_items
from foamjax.files.text import parse_integer, parse_items

GRAPH = [[0, 1, 0], [1, 0, -1], [0, -1, 0]]


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "file").write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / "file"

    return write


@given(st.integers(-(10**30), 10**30))
def test_grouped_digits(number):
    assert parse_integer(f"{number:,}") == parse_integer(f"{number:_}") == number
    words = [f"[{number},", "5]"] if abs(number) < 1000 else [f"{number:_},5"]
    assert parse_items(words) == [number, 5]


@pytest.mark.parametrize(
    "data",
    [
        b"3 -7 1153",
        b"3, -7, 1153\r\n",
        b"\xef\xbb\xbfitem\r\n3\r\n-7\r\n1153\r\n\r\n",
        'name,weight\ncafé,3\nb,-7\nc,"1,153"\n,\n'.encode("cp1252"),
        "Items\n\nname\tweight\na\t3.0\nb\t−7\nc\t1 153\n".encode("utf-16"),
        b"sep=;\nweight;note\n3;x\n-7;\n1153;y, z\n",
        *(
            f"name,weight\na,3\nb,-7\nc,1153\n{name},1149\n"
            for name in ("Total", "Grand Total", "TOTALS:", "Sum")
        ),
        "Report,\n,\nweight,name,\n3,a,\n\n-7,b,\n１１５３,c,\n1149,Total,\n,,\n",
        '"name";"weight"\n"a";"3"\n"b";"-7"\n"c";"1153"\n',
        "col1\n3\n-7\n1153\n",
        "3;-7;1\xa0153;",
        '3,-7,"1,153"',
        "name,weight\nTotal,1149\na,3\nb,-7\nc,1153\n",
        "a,b,c,Total\n3,-7,1153,1149\n",
        "name,weight\nTotal Recall,3\nb,-7\nDim sum,1153\n",
        "name,weight\n#1,3\n#2 pencil,-7\nBox 2 #5,1153\n",
        "#a,3\n#b,-7\n#c,1153\n",
        "weight,name\n3,#1\n-7,pencil #2\n1153,#REF\n",
        "# my items, 2nd draft\n3  # first, of 3\n#5\n-7\n1153\n",
        "# weights\nname,weight\na,3\n# the rest\nb,-7\nc,1153\n",
        "name,weight\na;b,3\nc\td,-7\ne|f,1153\n",
        "nuts; salted,3\nb,-7\nc,1153\n",
        'name;weight\n"two\nlines";3\n12" pipe, bent;-7\nc;1153\n',
        "#seed 42\nA 3\nB -7\nC 1153\n",
        "3\n-7 # see page, 12\n1153\n",
        "[3, -7, 1_153]",
        "[\n  3,\n  -7,\n  1153\n]\n",
        "3,-7 1153\n",
    ],
)
def test_item_files_as_people_save_them(file, data):
    assert read_items(file(data)) == [3, -7, 1153]


@pytest.mark.parametrize("text", ["1,024", "100,200,300", "(3;7)", "1e3 5", "{4, 5}", "42"])
def test_a_file_takes_what_an_argument_does(file, text):
    assert read_items(file(text)) == parse_items([text])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3\n1,153\n", "more than one column"),
        ("1,3\n2,7\n", "more than one column"),
        ("3\nseven\n8\n", "line 2"),
        ("3\n1.2E+17\n", "rounded"),
        ("a\n", "no numbers"),
        ("name,weight\na,\nb,7\n", "line 2"),
        ("name,weight\na,3\n#b,\nc,7\n", "line 3"),
        ("3\n#DIV/0!\n", "line 2"),
        ("weight\nNaN\n7\n", "line 2"),
        ("a,3\nb,7\nTotal,11\n", "total or an item"),
        ("a,3\nb,7\nDim sum,10\n", "total or an item"),
        ("a,3\nb,7\n,10\n", "total or an item"),
        ("a,3\nb,7\nAverage,5\n", "total or an item"),
        ("a,3\n# b,7\nc,9\n", "comment or an item"),
        ("Item,2024\na,3\nb,5\n", "header, a total or an item"),
        ("a,TBD\nb,5\nc,7\n", "line 1"),
        ("a;1,153\nb;2,200\n", "decimal comma"),
        ('a,3\n"b,7\nc,9\n', "line 2.*quotation"),
        ("anvil;1,5\nbook;2,5\n", "line 1: '1,5' could have a decimal comma"),
        ("name\tweight\na\t3\nb\t1,5\n", "line 3.*decimal comma"),
        *((text, "decimal comma") for text in ("1,5;2,5", "1,5 2,5", '"1,5","2,5"')),
        *((f"a,{bad}\nb,7\nc,9\n", "line 1") for bad in ("5kg", "$5", "about 5", "", "#N/A")),
        *((f"{bad}\n7\n9\n", "line 1") for bad in ("10³", "5kg", "1½", "(5)", "NaN")),
        *((f"7\n{bad}\n", "line 2") for bad in ("10³", "2₅", "①")),
        ("name,weight\na,five\nb,7\n", "line 2"),
        ("3 (7) 8", "could be negative"),
        ("a,b,c\n3,,8\n", "line 2"),
        ("weight\n3\n7\n8\n18\n", "line 5.*total or an item"),
        ("Gesamt,18\na,3\nb,7\nc,8\n", "line 1.*total or an item"),
        ("a,3\nb,7\n小計,10\nc,8\nd,1\n小計,9\n合計,19\n", "line 7.*total or an item"),
        ("a,3\nb,7\nSubtotal,10\nc,8\n", "line 3.*total or an item"),
        ("a,3\nb,7\nTotal weight,11\n", "line 3.*total or an item"),
    ],
)
def test_ambiguous_item_files_are_refused(file, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_items(file(text))


@pytest.mark.parametrize("text", ["1\n2\n3\n", "a,1\nb,2\nc,3\nd,4\n", "a,1\nb,2\nc,3\nTotal,6\n"])
def test_small_items_that_add_up_are_items(file, text):
    assert read_items(file(text))[:3] == [1, 2, 3]


@given(
    st.lists(st.integers(-(10**6), 10**6), min_size=2, max_size=6),
    st.sampled_from(["Gesamt", "Σ", "合計", "Итого", "Yhteensä", "total_weight", "Dim sum", ""]),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_total_is_never_an_item(tmp_path_factory, values, name, delimiter, encoding):
    def read_with_total(name):
        rows = [("name", "weight"), *(("café", value) for value in values), (name, sum(values))]
        text = "".join(f"{label}{delimiter}{value}\r\n" for label, value in rows)
        path = tmp_path_factory.getbasetemp() / "items.csv"
        path.write_bytes(text.encode(encoding, "replace"))
        return read_items(path)

    assert read_with_total("Total") == values
    with pytest.raises(ValueError, match="total or an item"):
        read_with_total(name)


@pytest.mark.parametrize(
    "text",
    [
        "3\t2 \r\n1 2\t1 \r\n2\xa03 \t-1\r\n",
        'Graph, 1 of 2\n"3","2",\n1,2,1 # first\n2,3,-1.0\n',
        "p edge 3 2\nd 2 L2\nv 0 0\nv 1 0\nv 1 1\nx seed 4\nn 1 7\ne 1 2\ne\t3 2 -1\n",
        "%%MatrixMarket matrix coordinate real symmetric\n3\t3 2\n2 1 +1.\n% x\n3 2\t-0.1D+01 \n",
        "3 2 9\n1 2 1\n2  3 -1\n",
        "\ufeff3;2;\r\n1;2;\r\n3;2;-1\r\n",
        "c a path\np edge 3 2\ne 1 2\ne 3 2 -1\n",
        "p sp 3 4\na 1 2 1\na 2 1 1\na 2 3 -1\na 3 2 -1\n",
        "%%MatrixMarket matrix coordinate integer general\n% one triangle\n3 3 2\n1 2 1\n2 3 -1\n",
    ],
)
def test_graphs_are_read_whole_or_not_at_all(file, text):
    assert fj.read_gset(file(text)).toarray().tolist() == GRAPH
    with pytest.raises(ValueError, match="declares|Truncated"):
        fj.read_gset(file("\n".join(text.splitlines()[:-1])))


MATRIX_MARKET = "%%MatrixMarket matrix coordinate {} symmetric\n2 2 {}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (MATRIX_MARKET.format(field, 1) + entry, "line 3: expected an entry")
            for field, entry in [
                *(("real", f"2 1 {bad}") for bad in ("1,5", "1.5+02", "5kg", "0x10", "1 5", "")),
                ("real", "2 1.5 3"),
                ("integer", "2 1 1.5"),
                ("integer", "2 1 1e2"),
                ("pattern", "2 1 5"),
            ]
        ),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n0\n1,5\n0\n", "line 4"),
        (MATRIX_MARKET.format("integer", 1) + "2 1 " + "9" * 30, "out of range"),
        (MATRIX_MARKET.format("real", 2) + "2 1 5\n1 2 5\n", "an edge twice"),
        *((text, "line 2.*decimal comma") for text in ("2 1\n1 2 1,500", "2;1\n1;2;1,5")),
        *((f"2,1\n1,2,{bad}\n", "line 2.*not a number") for bad in ("10³", "#DIV/0!", "#N/A")),
        ("2 1\n1 2 1e999\n", "not finite"),
        ("3;1\n1;;3\n", "line 2"),
        *((text, "header") for text in ("1 2 4\n1 3 2\n", "0 1\n1 2\n", "9 1\n", "e 1 2\n", "")),
        ("c formula\np cnf 3 2\n1 2 3 0\n-2 1 3 0\n", "line 2.*CNF"),
        ("p wcnf 3 1 9\n9 1 2 0\n", "CNF"),
        ("p edge 3 1\nq 1 2\n", "line 2: expected an edge"),
    ],
)
def test_malformed_graphs_are_refused(file, text, cause):
    with pytest.raises(ValueError, match=cause):
        fj.read_gset(file(text))


@given(st.floats(-1e30, 1e30), st.sampled_from("eEdD"))
def test_matrix_market_weights_are_exact(tmp_path_factory, weight, exponent):
    path = tmp_path_factory.getbasetemp() / "graph.mtx"
    path.write_text(MATRIX_MARKET.format("real", 1) + f"2 1 {weight:+.17e}".replace("e", exponent))
    assert fj.read_gset(path)[0, 1] == weight


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
@pytest.mark.parametrize("form", [np.array, sparse.coo_array])
def test_what_scipy_writes(tmp_path, form, symmetry):
    scipy.io.mmwrite(tmp_path / "graph.mtx", form(np.array(GRAPH)), symmetry=symmetry)
    assert fj.read_gset(tmp_path / "graph.mtx").toarray().tolist() == GRAPH


def test_a_directed_graph_is_refused(file):
    with pytest.raises(ValueError, match="directed"):
        fj.read_gset(file("p sp 2 2\na 1 2 1\na 2 1 5\n"))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_boolean_adjacency_matrix(form):
    adjacency, vector = np.array(GRAPH) != 0, np.array([1.0, 2, 4])
    coupled = fj.CouplingMatrix(form(adjacency)).matrix.forward(fj.Planar.of(vector))
    assert coupled.array().tolist() == [2, 5, 2]
