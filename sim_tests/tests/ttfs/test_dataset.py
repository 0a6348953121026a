import contextlib
import random

import pytest

from blockspike.models.ttfs.dataset import read_dataset
from blockspike.support.errors import InputError


def read(tmp_path, text):
    (tmp_path / "rows.txt").write_bytes(text.encode())
    return read_dataset(tmp_path / "rows.txt")


@pytest.mark.parametrize(
    ("text", "row", "label"),
    [
        ('sentence\tlabel\n"a, b \t1\n', ('"a, b',), "1"),
        ('sentence\tlabel\n"a" or "b"\t1\n', ('"a" or "b"',), "1"),
        ('sentence\tlabel\r\n"a ""b"", c"\t1\r\n', ('a "b", c',), "1"),
        ("gj04\t1\t\tA b.\n", ("A b.",), "1"),
        ("\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n0\t7\t8\ta\tb\n", ("a", "b"), "0"),
        ("id\tquestion1\tquestion2\tis_duplicate\n3\ta\tb\t1\n", ("a", "b"), "1"),
        ("index\tsentence1\tsentence2\tscore\n0\ta\tb\t3.8\n", ("a", "b"), "3.8"),
        ("sentence1\tsentence2\tlabel1\tgold_label\na\tb\tx\tneutral\n", ("a", "b"), "neutral"),
        ("index\tquestion\tsentence\tlabel\n0\ta\tb\tentailment\n", ("a", "b"), "entailment"),
        ('Reviews\r\n\r\nLabel, Text\r\n,\r\n1, "a, ""b"""\r\n', ('a, "b"',), "1"),
        ("sentence;label\na, b;0\n", ("a, b",), "0"),
    ],
)
def test_layouts(tmp_path, text, row, label):
    dataset = read(tmp_path, text)
    assert (dataset.texts, dataset.labels) == ([row], [label])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no text column"),
        ("review\tlabel\na\t1\n", "no text column"),
        ("index\tsentence\n0\ta\n", "no label column"),
        ("sentence\tlabel\n", "no rows"),
        ("sentence\tlabel\na\t1\n\nb\t\n", "line 4: no label"),
        ("sentence,label\na, b,1\n", "line 2: 3 fields"),
        ('label,text\n0,a\n1,"b\n0,c\n1,d\n', "line 3: a quote is not closed"),
        ('label,text\n1,"b\n0,c\n1,"d"\n', "line 2: a quote is not closed"),
        ('label,text\n0,a\n1,"b\n0,c\n1,5"\n', "line 3: a quote is not closed"),
        ('text,label\na,1\n"b, c,1\nsize 5",0\n', "line 3: a quote is not closed"),
    ],
)
def test_what_is_missing_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_quoted_text_may_span_lines(tmp_path):
    dataset = read(tmp_path, 'text,label\n"a,\n\nb, c",1\nd,0\n')
    assert (dataset.texts, dataset.lines) == ([("a,\n\nb, c",), ("d",)], [2, 5])


@pytest.mark.parametrize(
    ("odd", "left_out"),
    [("a\t\t1\n", 1), ("a\tb\t-\n" * 9, 9), ("a\tb\t-1\n", 1), ('a\t"b\n"\t0\n', 2)],
)
def test_glues_odd_rows_are_left_out_and_counted(tmp_path, odd, left_out):
    rows = "a\tb\t0\na\tb\t1\na\tb\t2\n" * 10
    dataset = read(tmp_path, "question1\tquestion2\tlabel\n" + rows + odd + rows)
    assert (len(dataset.texts), dataset.left_out) == (60, left_out)
    assert dataset.classes() == ["0", "1", "2"]


def test_a_minus_that_is_a_sentiment_stays(tmp_path):
    assert read(tmp_path, "text,label\na,+\nb,-\n").classes() == ["+", "-"]
    assert read(tmp_path, "text,label\na,-1\nb,0\nc,1\nd,2\n").left_out == 0


def test_fuzzed_files_are_refused_or_keep_count_of_their_rows(tmp_path):
    rng = random.Random(0)
    for _ in range(300):
        lines = [f"{k % 2},film {k}\n" for k in range(20)]
        for k in rng.sample(range(20), 2):
            place = rng.randrange(2, len(lines[k]))
            lines[k] = lines[k][:place] + rng.choice('""",\0\t') + lines[k][place:]
        with contextlib.suppress(InputError):
            dataset = read(tmp_path, "label,text\n" + "".join(lines))
            assert len(dataset.texts) + dataset.left_out == 20


def test_labels_are_class_names_class_numbers_or_scores(tmp_path):
    dataset = read(tmp_path, "text,label\na,Positive\nb,0\nc,1.0\n")
    assert dataset.targets(["NEGATIVE", "POSITIVE"]) == [1, 0, 1]
    with pytest.raises(InputError, match="line 2: the label 'Positive' is not a number"):
        dataset.targets(None)
    stars = read(tmp_path, "text,label\na,10\nb,2\n")
    assert stars.targets(stars.classes()) == [1, 0]
    with pytest.raises(InputError, match="line 2"):
        stars.targets(["NEGATIVE", "POSITIVE"])
    assert read(tmp_path, "text;score\na;2,5\nb;2\n").classes() is None
