import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.errors import CurationError


def verdicts(*lines):
    return "\n".join(["verdict,a,b", *lines])


def together(rows, a, b):
    return rows[a]["label"] is not None and rows[a]["label"] == rows[b]["label"]


def test_different_undoes_a_join_and_same_makes_one(noisy):
    rows = noisy.merge(verdicts("different,alias,p0", "same,p30,p31"))
    assert not together(rows, "p0/0", "p0/9")
    assert together(rows, "p0/0", "p0/3")
    assert (rows["p0/0"]["action"], rows["p0/0"]["reason"]) == ("keep", "override")
    assert together(rows, "p30/0", "p31/0")


def test_different_holds_through_a_third_party(noisy):
    rows = noisy.merge(verdicts("same,alias,p30", "different,p30,p0"))
    assert together(rows, "p0/0", "p30/0")
    assert not together(rows, "p0/0", "p0/9")


def test_image_verdicts_reject_a_split_and_ask_for_one(noisy):
    rows = noisy.merge(verdicts("same_image,p1/3,p2/3", "different_image,p30/0,p30/1"))
    assert together(rows, "p1/9", "p2/9")
    assert not together(rows, "p30/0", "p30/1")
    assert sorted(rows[f"p30/{n}"]["action"] for n in range(10)) == ["keep"] * 9 + ["split"]


def test_keep_drop_and_relabel_move_one_image(noisy):
    before = noisy.merge()
    rows = noisy.merge(verdicts("keep,stranger/0", "keep,p10/0", "drop,p30/0", "relabel,p31/0,p32", "drop,broken"))
    changed = {key: (row["action"], row["identity"]) for key, row in rows.items() if row["reason"] == "override"}
    assert changed == {
        "stranger/0": ("keep", "p20"),
        "p10/0": ("keep", "p11"),
        "p30/0": ("drop", None),
        "p31/0": ("relabel", "p32"),
    }
    assert all(row["identity"] == before[key]["identity"] for key, row in rows.items() if key not in changed)
    assert not set(pl.read_parquet(noisy.run.review)["key"]) & set(changed)


def test_remove_takes_the_person_under_every_label_and_leaves_no_evidence(noisy):
    rows = noisy.merge(verdicts("remove,p0", "remove,p10"))
    removed = {key for key, row in rows.items() if row["reason"] == "removed"}
    assert removed == {f"p{person}/{n}" for person in (0, 10) for n in range(10)}
    for column in ("label", "identity", "confidence", "similarity", "quality", "subcenter", "counterpart"):
        assert {rows[key][column] for key in removed} == {None}
    for table in map(pl.read_parquet, (noisy.run.events, noisy.run.review)):
        assert not removed & {*table["key"], *table["other_key"]}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["same,p30,p31", "same,p31,p32", "different,p30,p32"], r"line 4: `different` contradicts line 2 .* line 3"),
        (["relabel,p30/0,p31", "keep,p31/0", "different_image,p30/0,p31/0"], "line 4: `different_image` contradicts"),
        (["keep,p30/0", "", "drop,p30/0"], "line 4: `drop` contradicts line 2"),
        (["remove,p30", "keep,p30/0"], "line 3: `keep` contradicts line 2"),
        (["drop,p30/0", "same_image,p30/0,p30/1"], "line 3: `same_image` contradicts line 2"),
        (["different,p30,p30"], "line 2: `different` contradicts itself"),
        (["same,p30,nobody"], "line 2: there is no label 'nobody'"),
        (["same,p30"], "line 2: column b needs a label"),
        (["drop,p30/0,p30/1"], "line 2: `drop` takes one key"),
        (["drop,p30/0,,p30/1"], "line 2: it has more cells than the header"),
        (["join,p30,p31"], "line 2: unknown verdict 'join'"),
        (["keep,broken"], "line 2: `keep` names something that could not be read"),
    ],
)
def test_errors_give_the_line(noisy, lines, message):
    with pytest.raises(CurationError, match=f"overrides.csv, {message}"):
        noisy.merge(verdicts(*lines))


def test_a_file_without_a_header_is_refused_and_an_empty_one_is_not(noisy):
    with pytest.raises(CurationError, match="needs the header"):
        noisy.merge("same,p30,p31")
    assert noisy.merge("") == noisy.merge()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffVerdict;A;B\r\n;;\r\nSAME;p30;p31\r\n",
        "My verdicts\n\nb\ta\tnote\tverdict\np31 \t p30\tseen twice\tsame\n",
        'verdict, a, b\n# checked\nsame, "p30", \'p31\n',
    ],
)
def test_files_as_people_save_them(noisy, text):
    assert noisy.merge(text) == noisy.merge(verdicts("same,p30,p31"))


def test_a_name_in_two_sources_needs_its_source(project, world):
    for source in "ab":
        vectors, person = world.crowd(10, 5)
        project.add(source, [f"{source}{n}" for n in range(50)], person.astype(str), vectors)
    a, b = (project.evolve().merge()[key]["source"] for key in ("a0", "b0"))
    with pytest.raises(CurationError, match=r"line 2: label '0' is in .* source_a must name"):
        project.merge(verdicts("same,0,1"))
    assert together(project.merge(f"verdict,a,b,source_a,source_b\nsame,0,0,{a},{b}"), "a0", "b0")


KEYS = st.sampled_from(["p0/0", "p0/1", "p0/9", "p1/0", "p2/0", "p2/5", "p10/0", "stranger/0", "single"])
LABELS = {"alias": "p0/3", "p0": "p0/8", "p1": "p1/8", "p10": "p10/8"}  # and an image that no verdict names
NAMES = st.sampled_from(list(LABELS))
VERDICTS = (
    st.tuples(st.sampled_from(["same", "different"]), NAMES, NAMES)
    | st.tuples(st.sampled_from(["same_image", "different_image"]), KEYS, KEYS)
    | st.tuples(st.just("relabel"), KEYS, NAMES)
)


@given(st.lists(VERDICTS, min_size=1, max_size=5))
def test_verdicts_all_hold_or_are_refused_as_contradictions(noisy, lines):
    try:
        rows = noisy.merge(verdicts(*map(",".join, lines)))
    except CurationError as error:
        assert "contradicts" in str(error)
        return
    for verdict, a, b in lines:
        assert together(rows, LABELS.get(a, a), LABELS.get(b, b)) != verdict.startswith("different")
