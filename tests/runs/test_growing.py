"""The next scrape: names that sources share, numbers that last, verdicts that hold, and what it brought."""

import shutil

import numpy as np
import polars as pl
import pytest

import curation
from curation import CurationError
from curation.commands import project
from curation.commands.review import open_session
from curation.review.answers import Drop, Relate
from curation.training.trained import TrainedHead

PEOPLE = np.random.default_rng(0).normal(size=(80, 96))


@pytest.fixture
def scrape(tmp_path):
    """Writes a source of embeddings from {label: person}. Its keys are LABEL/NUMBER, as in any other."""

    def write(name, people, photos=8, also=()):
        rng, who = np.random.default_rng(list(name.encode())), np.repeat(list(people.values()), photos)
        vectors = (PEOPLE[who] + 0.8 * rng.normal(size=(len(who), 96))).astype(np.float32)
        labels = np.repeat(list(people), photos)
        keys = [f"{label}/{number % photos}" for number, label in enumerate(labels)]
        frame = pl.DataFrame({"key": keys, "label": labels, "embedding": vectors})
        pl.concat([frame, *also]).write_parquet(path := tmp_path / f"{name}.parquet")
        return path

    return write


def named(*people):
    return {f"p{person}": person for person in people}


def say(folder, *lines, header="verdict,a,b"):
    (file := folder / "overrides.csv").write_text("\n".join([header, *lines]))
    return file


def numbers(results):
    return dict(results.label_map.drop_nulls("label").select("identity", "label").unique().collect().iter_rows())


def whose(results, source, key):
    return results.label_map.filter(source=f"{source}.parquet", key=key).collect()["identity"].item()


def test_sources_share_their_names_if_the_faces_agree(scrape, tmp_path):
    sources = scrape("may", named(*range(30))), scrape("june", named(*range(10, 40)) | {"p10": 70}, photos=12)
    results = curation.clean(sources, tmp_path / "run")
    said = {"sharing": ["june.parquet", "may.parquet"], "shared_names": 19, "names_apart": 1, "joined": 0}
    assert results.summary["sources"] == said
    assert "The names of june.parquet and may.parquet mean the same people" in results.summary["verdict"]
    assert results.summary["actions"]["keep"] == 600
    assert {whose(results, source, "p10/0") for source in ("may", "june")} == {"p10", "p10~2"}
    rows = results.identities.filter(original_label="p20").select("identity", "images", "N", "C").collect().rows()
    assert rows == [("p20", 12, 1, 0), ("p20", 8, 1, 0)]

    apart = curation.clean(sources, tmp_path / "run", settings={"evolve.shared_names": "false"}).summary
    assert (apart["sources"]["shared_names"], apart["sources"]["joined"], apart["noise"]["total"]) == (0, 19 * 8, 0)


def test_numbered_labels_of_unrelated_files_stay_apart_and_a_person_in_both_is_no_noise(scrape, tmp_path):
    sources = [scrape(name, {str(n): first + n for n in range(30)}, 4) for name, first in (("a", 0), ("b", 20))]
    summary = curation.clean(sources, tmp_path / "run").summary
    assert summary["sources"] == {"sharing": [], "shared_names": 0, "names_apart": 30, "joined": 40}
    assert (summary["labels"]["after"], summary["noise"]["total"]) == (50, 0)


def test_a_verdict_parts_a_shared_name(scrape, tmp_path):
    sources = scrape("may", named(*range(20))), scrape("june", named(*range(20)))
    file = say(
        tmp_path, "different,p3,p3,may.parquet,june.parquet", "same,p4,p5", header="verdict,a,b,source_a,source_b"
    )
    results = curation.clean(sources, tmp_path / "run", overrides=file)
    assert whose(results, "may", "p3/0") != whose(results, "june", "p3/0")
    assert len({whose(results, source, f"{name}/0") for source in ("may", "june") for name in ("p4", "p5")}) == 1
    (tmp_path / "overrides.csv.lock").unlink()
    with (session := open_session(tmp_path / "run", file)).current():
        assert len(session.book.standing) == 2


@pytest.mark.parametrize("june", [named(*range(20)), {f"p{n}": n + 40 for n in range(20)}], ids=["shared", "apart"])
@pytest.mark.parametrize("order", ["applied, then another --out", "written after the last run"])
def test_verdicts_keep_their_meaning_when_a_source_repeats_names_and_keys(scrape, tmp_path, june, order):
    may, lines = scrape("may", named(*range(20))), ("drop,p1/0", "remove,p2", "same,p3,p4")
    applied = order.startswith("applied")
    curation.clean(may, tmp_path / "run", overrides=say(tmp_path, *lines * applied))
    out = tmp_path / ("other" if applied else "run")
    results = curation.clean([scrape("june", june, photos=12), may], out, overrides=say(tmp_path, *lines))
    assert whose(results, "may", "p1/0") is None is not whose(results, "june", "p1/0")
    assert whose(results, "may", "p2/0") is None
    assert (whose(results, "june", "p2/0") is None) == (june["p2"] == 2)
    assert whose(results, "may", "p3/0") == whose(results, "may", "p4/0")
    assert (whose(results, "june", "p3/0") == whose(results, "june", "p4/0")) == (june["p2"] == 2)


def test_an_answer_in_the_app_keeps_the_sources_of_earlier_verdicts(scrape, tmp_path):
    may, file = scrape("may", named(*range(20))), say(tmp_path, "drop,p1/0")
    curation.clean(may, out := tmp_path / "run", overrides=file)
    curation.clean([scrape("june", named(*range(20))), may], out, overrides=file)
    with (session := open_session(out)).current():
        session.answer(Drop(np.array([30])), "")
        session.apply()
    assert whose(curation.Results(out), "may", "p1/0") is None is whose(curation.Results(out), "june", "p3/6")


def test_a_new_verdict_on_a_repeated_key_needs_its_source(scrape, tmp_path):
    sources = scrape("may", named(*range(20))), scrape("june", named(*range(20)))
    with pytest.raises(CurationError, match="source_a must name one"):
        curation.clean(sources, tmp_path / "run", overrides=say(tmp_path, "drop,p1/0"))


def test_people_keep_their_numbers_and_newcomers_fill_the_gaps(scrape, tmp_path):
    out, may = tmp_path / "run", scrape("may", named(*range(20)))
    follow = {"settings": {"merge.previous": out}}
    first = numbers(curation.clean(may, out, overrides=say(tmp_path), **follow))
    assert sorted(first.values()) == list(range(20))

    low, lower = (min(first, key=lambda name: abs(first[name] - number)) for number in (5, 3))
    file = say(tmp_path, f"remove,{low}", f"remove,{lower}")
    left = numbers(curation.clean(may, out, overrides=file, **follow))
    assert left == {name: number for name, number in first.items() if number not in (3, 5)}

    curation.export(out, "parquet", exported := tmp_path / "exported.parquet")
    moved = set(pl.read_parquet(exported).select("identity", "label").rows()) - left.items()
    assert sorted((left[name], number) for name, number in moved) == [(18, 3), (19, 5)]

    stays = next(iter(left))
    june = scrape("june", {"a new name": int(stays[1:])} | named(30, 31, 32), photos=20)
    second = numbers(results := curation.clean([june, may], out, overrides=file, **follow))
    assert second.items() > left.items()
    assert sorted(second[name] for name in named(30, 31, 32)) == [3, 5, 20]
    assert whose(results, "june", "a new name/0") == stays

    written = results.run.label_map.stat().st_mtime_ns
    assert curation.clean([june, may], out, overrides=file, **follow).run.label_map.stat().st_mtime_ns == written


def test_numbers_last_when_a_source_is_renamed_and_its_keys_change(scrape, tmp_path):
    first = numbers(curation.clean(may := scrape("may", named(*range(20))), tmp_path / "run"))
    pl.read_parquet(may)[16:].drop("key").write_parquet(again := tmp_path / "again.parquet")
    settings = {"merge.previous": tmp_path / "run" / "label_map.parquet"}
    second = numbers(curation.clean(again, tmp_path / "other", settings=settings))
    assert second == {name: first[name] for name in named(*range(2, 20))}


def test_a_previous_that_cannot_be_followed_is_refused(scrape, tmp_path):
    may = scrape("may", named(*range(20)))
    rows = curation.clean(scrape("june", named(*range(30, 50))), tmp_path / "run").label_map.collect()
    rows.with_columns(label=0).write_parquet(tmp_path / "edited.parquet")
    faults = {"nothing": "no label map at", "may.parquet": "no column", "run": "no image or label"}
    for name, message in (faults | {"edited.parquet": "one to one"}).items():
        with pytest.raises(CurationError, match=f"{name}.*{message}|{message}.*{name}"):
            curation.clean(may, tmp_path / "other", settings={"merge.previous": tmp_path / name})


def test_without_previous_verdicts_move_only_whom_dense_numbers_need(planted_run, clean_planted):
    before = numbers(planted_run)
    after = numbers(clean_planted("verdict,a,b\nsame,p30,p31\nsame,p32,p33\nremove,p34\ndifferent,alias,p0\n"))
    assert sorted(after.values()) == list(range(len(before) - 2))
    assert after.keys() - before.keys() == {"alias"}
    assert {name for name in after if before.get(name, after[name]) != after[name]} <= {
        name for name, number in before.items() if number >= len(after)
    }


def test_apply_renumbers_nobody_and_the_app_works_with_gaps(scrape, tmp_path):
    out = tmp_path / "run"
    expected = numbers(curation.clean(scrape("may", named(*range(20))), out, settings={"merge.previous": out}))
    session = open_session(out)
    for a, b in ((0, 1), (5, 6)):
        with session.current():
            names = {session.catalog.name(a), session.catalog.name(b)}
            session.answer(Relate(session.catalog.members(a), session.catalog.members(b), True), "")
            session.apply()
        now = numbers(curation.Results(out))
        assert now.items() < expected.items()
        assert len(session.moved) == 8 and expected.keys() - now.keys() < names
        expected = now


def test_a_project_follows_the_label_map_that_dvc_deletes(scrape, tmp_path, monkeypatch):
    sources = [scrape("may", named(*range(20)))]
    monkeypatch.chdir(folder := curation.init(tmp_path / "project", sources, settings={"merge.previous": "last"}))
    params = (folder / "params.yaml").read_text()

    def repro():
        project.run_stage("fingerprint")
        (folder / "outputs" / "label_map.parquet").unlink(missing_ok=True)
        for stage in ("ingest", "teacher", "extract", "evolve", "merge"):
            project.run_stage(stage)
        return numbers(curation.Results(folder)), (folder / "outputs" / "fingerprint" / "merge.json").read_text()

    first, mark = repro()
    scrape("may", named(*range(1, 40)))
    (folder / "params.yaml").write_text(params.replace("previous: last", "previous: outputs/label_map.parquet"))
    second, same_mark = repro()
    assert mark == same_mark
    assert second.items() > {name: first[name] for name in named(*range(1, 20))}.items()

    shutil.rmtree(folder / "outputs")
    (folder / "dvc.lock").write_text("path: outputs/label_map.parquet")
    with pytest.raises(CurationError, match="dvc pull"):
        project.run_stage("fingerprint")

    (folder / "params.yaml").write_text(params.replace("start_from: null", "start_from: outputs/retrain"))
    with pytest.raises(CurationError, match="DVC deletes"):
        project.run_stage("fingerprint")


def test_forgetting_renumbers_nobody_and_leaves_no_name(site):
    before = numbers(site.clean(settings={"merge.previous": "last"}))
    curation.forget(site.out, gone := min(before, key=before.get), show=None)
    assert numbers(curation.Results(site.out)) == {name: before[name] for name in before if name != gone}
    assert gone not in set(pl.read_parquet(site.out / ".curation.previous.parquet")["identity"])


@pytest.mark.parametrize("head", ["plain", "subcenter"])
def test_fine_tuning_keeps_the_centers_of_the_people_who_are_still_there(site, head):
    def train(name, start, head):
        settings = {"retrain.start_from": start, "retrain.learning_rate": 1e-9, "retrain.seed": len(name)}
        results = site.clean()
        out = site.root / name
        curation.train(site.faces, out, label_map=results.run.label_map, head=head, steps=1, settings=settings)
        trained = TrainedHead.load(out)
        return {name: trained.centers[trained.center_labels == number] for name, number in numbers(results).items()}

    first = train("may", site.model, head)
    shutil.rmtree(site.faces / "Di")
    (site.faces / "Ed").rename(site.faces / "Edward")
    (site.faces / "Di").mkdir()
    for shot in range(8):
        (site.faces / "Di" / f"Di{shot}.jpg").write_bytes(site.photo(50, shot))
    first["Edward"] = first.pop("Ed")
    for name, new_head in (("june", head), ("october", "plain")):
        second = train(name, site.root / "may", new_head)
        assert {name for name in second if (second[name] @ first[name].T).max(1).min() < 0.999} == {"Di"}


def test_diff_says_what_a_scrape_brought(scrape, tmp_path):
    curation.clean(may := scrape("may", named(*range(20))), tmp_path / "before")
    copies = pl.read_parquet(may)[::16].with_columns(key="again " + pl.col("key"))
    stranger = pl.read_parquet(scrape("x", {"p3": 79}, photos=1)).with_columns(key=pl.lit("stranger"))
    june = scrape("june", named(*range(15, 23)), photos=5, also=[copies, stranger])
    curation.clean([may, june], tmp_path / "after")
    found = curation.diff(tmp_path / "before", tmp_path / "after")
    counts = dict(found.changes["brought"].value_counts().iter_rows())
    assert counts == {"new_person": 15, "new_photo": 25, "copy": 10, "dropped": 1}
    assert "15 of new people (3 people)" in str(found)
