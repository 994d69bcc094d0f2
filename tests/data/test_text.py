import re
import unicodedata
import uuid
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfTransformer

import fleetfit
from fleetfit.data import ngrams
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.roles import Requested
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.io.limits import MAX_CELL_CHARACTERS

RANDOM = np.random.default_rng(0)
TEXTS = st.lists(st.text("abB1é東京ж .,!\t\n\0😀", max_size=12), min_size=1, max_size=8)
WORDS = [
    "senior",
    "junior",
    "lead",
    "data",
    "sales",
    "field",
    "engineer",
    "manager",
    "analyst",
    "clerk",
    "nurse",
]


def phrases(words, length, count=300, joint=" "):
    return [joint.join(RANDOM.choice(words, length)) for _ in range(count)]


def plain_chunks(text):
    text = unicodedata.normalize("NFKC", text).lower().rstrip(". \t\r\n")
    return text.replace("\0", " ").split()


def plain_words(text):
    return [word for chunk in plain_chunks(text) for word in re.findall(r"[a-z0-9éж]+|.", chunk)]


def assert_hashes_stand_for(found, terms_by_row):
    """Equal terms have equal hashes, and no others."""

    def holders(pairs):
        rows = {}
        for row, term in pairs:
            rows.setdefault(term, []).append(row)
        return Counter(tuple(sorted(each)) for each in rows.values())

    expected = holders((row, term) for row, terms in enumerate(terms_by_row) for term in terms)
    assert holders(zip(found.rows.tolist(), found.hashes.tolist(), strict=True)) == expected


@given(TEXTS)
def test_words_and_pairs_are_those_of_a_plain_reference(texts):
    words = [plain_words(text) for text in texts]
    expected = [[*own, *pairwise(own)] for own in words]
    assert_hashes_stand_for(ngrams.Characters(pa.array(texts), ()).words(with_pairs=True), expected)


@given(TEXTS)
def test_fragments_are_those_of_a_plain_reference(texts):
    expected = [
        [
            f" {chunk} "[at : at + size]
            for chunk in plain_chunks(text)
            for size in (2, 4)
            for at in range(len(chunk) + 3 - size)
        ]
        for text in texts
    ]
    assert_hashes_stand_for(ngrams.Characters(pa.array(texts), ()).fragments((2, 4)), expected)


def test_hashes_never_change():
    characters = ngrams.Characters(pa.array(["Ab 東"]), ())
    assert characters.words(True).hashes.tolist() == [
        12133279004543813465,
        10298391336165975218,
        9103349919097157726,
    ]
    assert characters.fragments((4,)).hashes.tolist() == [3701202054422496483]
    assert characters.cells().tolist() == [4627181751652027638]


@pytest.mark.parametrize(
    "values",
    [
        phrases(WORDS, 12),
        phrases(WORDS, 2, 400),
        phrases(WORDS, 3, joint=""),
        phrases(["старший", "инженер", "менеджер", "отдела", "продаж", "главный", "аналитик"], 4),
        phrases(["今天", "天气", "很好", "我们", "喜欢", "产品", "服务", "不好", "价格"], 6, joint=""),
        phrases(["सेवा", "बहुत", "अच्छी", "खराब", "कीमत", "उत्पाद", "नहीं"], 5),
        phrases(["บริการ", "ดีมาก", "ราคา", "สินค้า", "ไม่ดี", "เร็ว"], 5, joint=""),
    ],
    ids=["sentences", "titles", "compounds", "russian", "chinese", "hindi", "thai"],
)
def test_words_in_any_script_are_a_feature(values):
    schema, table = Schema.learn(pd.DataFrame({"a": values}), Requested(keep=()))
    assert [each.name for each in schema.texts] == ["a"]
    assert table.terms[-1].held.sum(axis=1).min() > 0


@pytest.mark.parametrize(
    "make",
    [
        lambda row: str(uuid.UUID(bytes=RANDOM.bytes(16))),
        lambda row: RANDOM.bytes(20).hex(),
        lambda row: f"CUSTOMER-{row:06}",
        lambda row: f"order no {RANDOM.bytes(5).hex()}",
        lambda row: (
            f"{RANDOM.integers(9999)}-{''.join(RANDOM.choice(list('ABCDEFGHIJKLMNOPQRSTUVWXYZ'), 5))}"
        ),
        lambda row: "".join(RANDOM.choice(list("abcdefghijklmnopqrstuvwxyz"), 12)),
        lambda row: " ".join(RANDOM.bytes(2).hex() for _ in range(4)),
        lambda row: " ".join("".join(RANDOM.choice(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), 5)) for _ in range(4)),
        lambda row: f"user{row}@example.com",
        lambda row: f"{RANDOM.choice(['ORDER', 'RETURN', 'QUOTE'])}-{RANDOM.bytes(8).hex()}",
    ],
)
@pytest.mark.parametrize("count", [40, 3000])
def test_random_identifiers_are_dropped(make, count):
    frame = pd.DataFrame({"a": [make(row) for row in range(count)], "b": RANDOM.random(count)})
    assert list(Schema.learn(frame, Requested(keep=()))[0].dropped) == ["a"]


def test_a_few_common_labels_stay_a_category_unless_asked():
    frame = pd.DataFrame(
        {"title": RANDOM.choice(phrases(WORDS, 3, 25), 900), "note": phrases(WORDS, 5, 900), "y": 1.5}
    )
    uses = [
        [each["type"] for each in fleetfit.inspect(frame, **options).columns[:2]]
        for options in ({}, {"text": "title"}, {"categorical": ["note"]})
    ]
    assert uses == [["category", "text"], ["text", "text"], ["category", "category"]]
    with pytest.raises(InputError, match="'note' is named in both"):
        fleetfit.inspect(frame, text="note", categorical="note")
    with pytest.raises(InputError, match="'y', which is not a column that the model learns from"):
        fleetfit.inspect(frame, "y", text="y")


@pytest.fixture(scope="module")
def notes():
    frame = pd.DataFrame({"note": [*phrases(WORDS, 6), *["No comment"] * 9, None, ""]})
    return frame, *Schema.learn(frame)


def same_rows(first, second):
    pairs = zip(first.terms, second.terms, strict=True)
    return np.array_equal(first.joined(), second.joined()) and not any(
        (a.held != b.held).nnz for a, b in pairs
    )


def test_case_spacing_and_blocks_change_nothing(notes, monkeypatch):
    frame, schema, table = notes
    assert schema.levels == [["No comment"]]
    shouted = frame["note"].str.upper().str.replace(" ", " \t") + "."
    assert same_rows(schema.transform(shouted.fillna("N/A").to_frame()), table)
    assert same_rows(schema.transform(frame.astype("category")), table)
    assert same_rows(schema.transform(frame[5:6]), table.take(slice(5, 6)))
    monkeypatch.setattr(ngrams, "_BYTES_A_BLOCK", 50)
    assert same_rows(schema.transform(frame), table)


def test_weights_are_those_of_scikit_learn_on_the_training_rows(notes):
    table, rows = notes[2], np.arange(200)
    encoder = Encoder.learn(table, rows, EncodingOptions())
    for tf_idf, terms in zip(encoder.terms, table.terms, strict=True):
        is_kept = terms.held[rows].sum(axis=0) > 1
        held = terms.held.toarray()[:, is_kept].astype(float)
        ours = tf_idf.apply(terms).toarray()
        assert ours[:, is_kept] == pytest.approx(
            TfidfTransformer().fit(held[rows]).transform(held).toarray(), abs=1e-6
        )
        assert not ours[:, ~is_kept].any()
    assert (
        sum(len(each.weights) for each in Encoder.learn(table, rows, EncodingOptions(max_terms=90)).terms)
        == 90
    )


@pytest.mark.parametrize("as_file", [False, True])
def test_a_cell_past_the_limit_is_refused(notes, tmp_path, as_file):
    frame = pd.concat([notes[0][:50], pd.DataFrame({"note": ["é" * (MAX_CELL_CHARACTERS + 1)]})]).assign(y=1)
    frame.to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(InputError, match=r"column 'note'.*over 1,000,000 characters"):
        fleetfit.inspect(tmp_path / "long.csv") if as_file else notes[1].transform(frame)
    assert len(notes[1].transform(frame.assign(note=frame["note"].str[1:]))) == 51
