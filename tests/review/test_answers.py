"""Answers in any order: `merge` takes the file, and whatever stands in it holds."""

import random

import numpy as np
import polars as pl
import pytest

import curation
from curation import CurationError
from curation.commands.review import open_session
from curation.review import cards
from curation.review.answers import Drop, GiveBack, Place, Relate, Separate
from curation.review.audit import Estimate


def give(session, answer):
    """Returns the lines that it replaced."""
    with session.current():
        if plan := session.answer(answer, ""):
            assert session.answer(answer, "", confirmed=plan.id) is None
    return [entry.text for entry in plan.replaced] if plan else []


def rows_of(session, *patterns):
    return (
        session.catalog.names["key"].str.contains("|".join(f"^{p}" for p in patterns)).arg_true().to_numpy().astype(int)
    )


def random_answer(rng, catalog):
    """About few people, so that answers meet."""
    near = np.flatnonzero(np.isin(catalog.given, catalog.given[[0, 13, 20, 30, 420]]))
    rows, row = np.unique(rng.choices(near, k=rng.choice([1, 1, 2, 5]))), rng.choice(near)
    first, second = (catalog.person[rng.choice(near[catalog.person[near] >= 0])] for _ in range(2))
    choices = [Drop(rows), Separate(rows), GiveBack(rows), Place(rows, first)]
    if first != second:
        choices += [Relate(catalog.members(first), catalog.members(second), same) for same in (True, True, False)]
    for part in cards.parts(catalog, members := catalog.side(row)):
        choices += [Relate(np.setdiff1d(members, part), part, False)] * 3
    return rng.choice(choices)


def assert_verdicts_hold(session):
    catalog, fates = session.catalog, session.book.fates
    free = ~np.isin(np.arange(len(catalog.person)), list(fates)) & (catalog.person >= 0)
    free &= catalog.subcenter == catalog.group

    def people(subject):
        kind, number = subject
        if kind == "tag":
            return {catalog.person[row] for row, fate in fates.items() if fate.subjects[-1] == subject}
        if kind == "group":
            return set(catalog.person[free & (catalog.group == catalog.group[number])])
        return {(catalog.main if kind == "label" else catalog.person)[number]}

    for override in session.book.standing.values():
        sides = [people(end) for end in override.ends(catalog.given) or override.subjects]
        if override.verdict == "drop":
            assert sides == [{-1}]
        elif override.parts:
            assert not (sides[0] & sides[1]) - {-1}, override
        else:
            assert len(sides[0] | sides[1]) <= 1 and -1 not in sides[0], override


def assert_answer_holds(answer, before, after, placed):
    """`placed` are the photos that had verdicts of their own, which an answer on their group leaves alone."""
    match answer:
        case Drop(rows):
            assert set(after[rows]) == {-1}
        case Separate(rows):
            assert np.flatnonzero(after == after[rows[0]]).tolist() == rows.tolist()
        case Place(rows, person):
            others = np.setdiff1d(np.flatnonzero(before == person), rows)
            assert len(set(after[rows]) | set(after[others])) == 1 and after[rows[0]] >= 0
        case GiveBack(rows):
            assert (after[rows] >= 0).all()
        case Relate(first, second, True):
            assert len(set(after[first]) | set(after[second])) == 1
        case Relate(first, second, False):
            assert not set(after[np.setdiff1d(first, placed)]) & set(after[np.setdiff1d(second, placed)])


@pytest.mark.parametrize("seed", range(3))
def test_random_answers_and_undos(session, seed):
    rng, texts, applied = random.Random(seed), [], True
    session.file.write_text("Checked by me\nverdict;a;b;note\n# keep this\n")
    for _ in range(45):
        if session.steps and rng.random() < 0.2:
            with session.current():
                session.undo()
            assert session.file.read_text() == texts.pop()
            applied = False
            continue
        answer, text, steps = random_answer(rng, session.catalog), session.file.read_text(), len(session.steps)
        before, placed = session.catalog.person, list(session.book.fates)
        give(session, answer)
        texts += [text] * (len(session.steps) - steps)
        was_applied, applied = applied, rng.random() < 0.5
        if applied:
            session.apply()
            assert_verdicts_hold(session)
            if was_applied:
                assert_answer_holds(answer, before, session.catalog.person, placed)
    assert len(session.book.standing) > 5
    assert session.file.read_text().startswith("Checked by me\nverdict;a;b;note\n# keep this\n")


def test_a_verdict_that_a_photo_gave_for_its_group_outlasts_that_photo(clean_planted, fates):
    session = open_session(clean_planted("verdict,a,b,note\nsame_image,1/20,2/40,twins?\n").run.out)
    assert give(session, Drop(rows_of(session, "2/40"))) == []
    session.apply()
    assert {fates(session)[f"2/{n}"] for n in range(33, 42)} == {"p1", None}
    assert "same_group,1/20,2/40,twins?" in session.file.read_text()


def test_a_merge_replaces_the_verdict_that_parted_them_through_other_photos(clean_planted, fates):
    session = open_session(clean_planted("verdict,a,b\ndifferent_image,1/15,2/35\n").run.out)
    sides = (session.catalog.side(rows_of(session, key)[0]) for key in ("1/20", "2/40"))
    assert give(session, Relate(*sides, True)) == ["different_image,1/15,2/35\n"]
    session.apply()
    assert {name for key, name in fates(session).items() if key.split("/")[0] in ("1", "2")} == {"p1"}


def test_rejecting_a_few_of_a_group_puts_the_rest_in_doubt(session):
    give(session, Drop(rows_of(session, "33/")[:1]))
    give(session, Drop(rows_of(session, "34/")[:4]))
    session.apply()
    sure = [np.median(1 - session.catalog.doubt[rows_of(session, person)[4:]]) for person in ("33/", "34/")]
    assert sure[0] > 0.99 and sure[1] < 0.7
    first = next(session.questions())
    assert (first["kind"], first["original_label"], first["images"]) == ("false_person", "p34", 10)

    give(session, cards.question(session.catalog, first).choices[0][1])
    session.apply()
    assert "p34" not in [question["original_label"] for question in session.questions()]


def test_a_doubtful_group_is_asked_about_before_likelier_faults_of_single_photos(shared, tmp_path):
    questions = curation.clean(shared / "faces" / "rof.parquet", tmp_path).review.collect()
    assert questions["gain"].is_sorted(descending=True) and not questions["confidence"].is_sorted(descending=True)
    pairs = questions.filter(pl.col("kind").is_in(["same_person", "two_people"]))
    assert not pairs.select("row", "other_row").is_duplicated().any()


def test_answers_on_row_numbers_mean_the_rows_that_were_shown(planted, tmp_path):
    def clean(frame):
        frame.drop("key").write_parquet(tmp_path / "faces.parquet")
        return curation.clean(tmp_path / "faces.parquet", tmp_path / "run")

    clean(planted)
    give(open_session(tmp_path / "run"), Drop(np.array([400])))
    clean(planted[50:])
    give(session := open_session(tmp_path / "run"), Drop(np.array([400])))
    assert give(session, GiveBack(np.array([350]))) == ["drop,400,\n"]
    assert clean(planted[50:]).label_map.filter(reason="override").collect().select("key", "action").rows() == [
        ("350", "keep"),
        ("400", "drop"),
    ]


def test_an_export_waits_for_the_answers_to_be_applied(session, tmp_path):
    give(session, Drop(np.array([400])))
    with pytest.raises(CurationError, match="has not been applied"):
        curation.export(session.out, "parquet", tmp_path / "export")
    session.apply()
    assert curation.export(session.out, "parquet", tmp_path / "export")[0] == session.catalog.results.summary["kept"]


def test_the_audit_counts_only_its_own_answers_on_photos_that_have_not_moved(session):
    give(session, Drop(np.array([400])))
    assert session.audit.estimate() == Estimate(0, 0, 0)
    asked = []
    for right in (True, None, False, True):
        session.audit.answer(row := session.audit.next(), right)
        asked.append(row)
    assert len(set(asked)) == 4 and session.audit.estimate() == Estimate(1, 3, 1)
    give(session, Separate(np.array(asked[2:3])))
    session.apply()
    assert (session.audit.next(), session.audit.estimate()) == (asked[2], Estimate(0, 1, 1))


def test_the_audits_interval_is_wilsons():
    assert Estimate(0, 10, 0).interval == pytest.approx((0, 0.2775), abs=1e-4)
    assert Estimate(5, 10, 0).interval == pytest.approx((0.2366, 0.7634), abs=1e-4)


@pytest.mark.parametrize("second", ["part", "merge", "keep"])
def test_a_second_answer_on_a_person_made_by_hand_holds_before_the_first_is_applied(session, second):
    give(session, Separate(five := rows_of(session, "33/")[:5]))
    session.apply()
    catalog = session.catalog
    first, other = (catalog.side(rows_of(session, key)[5]) for key in ("34/", "35/"))
    if second == "keep":
        give(session, Separate(five[:1]))
        give(session, Place(five[1:2], catalog.person[five[0]]))
    else:
        give(session, Relate(five, first, True))
        assert len(give(session, Relate(five, first, False) if second == "part" else Relate(five, other, True))) == 5
    session.apply()
    expected = {"part": five, "merge": np.r_[five, other], "keep": five[1:]}[second]
    assert session.catalog.side(five[1]).tolist() == expected.tolist()


@pytest.mark.parametrize("count", [2, 5])
def test_photos_of_a_merged_label_go_back_to_it(session, fates, count):
    give(session, GiveBack(np.arange(count)))
    session.apply()
    assert [fates(session)[f"0/{n}"] for n in range(14)] == ["alias"] * count + ["p0"] * (14 - count)
