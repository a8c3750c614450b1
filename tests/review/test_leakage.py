import pickle
import shutil

import numpy as np
import polars as pl
import pytest

from curation import api
from curation.commands import leakage
from curation.errors import CurationError

SHARED, UNSHARED = ["Colin_Powell", "Tony_Blair"], ["Serena_Williams", "Junichiro_Koizumi"]


def statuses(found):
    return dict(found.select("identity", "status").iter_rows())


def test_rof_against_lfw(shared, tmp_path):
    rof, lfw = (pl.read_parquet(shared / "faces" / f"{name}.parquet") for name in ("rof", "lfw"))
    results = api.clean(shared / "faces" / "rof.parquet", tmp_path)
    found = statuses(leakage.find(results.run, str(shared / "faces" / "lfw.parquet")))
    names = set(rof["identity"].str.to_lowercase()) & set(lfw["identity"].str.to_lowercase())
    spelt_otherwise = {"colin_farell", "recep_tayip_erdogan", "joe_biden", "chuck_schumer"}
    sure = {identity for identity in found if found[identity] == "sure"}
    assert len(names) == 56
    assert found.keys() >= names | spelt_otherwise
    assert len(sure & names) >= 55
    assert len(sure - names - spelt_otherwise) <= 2
    assert len(found) <= 100


@pytest.mark.parametrize("method", ["esl", "subcenter"])
def test_names_count_unless_they_are_numbers_that_happen_to_agree(planted, clean_planted, tmp_path, method):
    who = pl.col("key").str.split("/").list.first().cast(int)
    run = clean_planted(frame=planted.filter(who < 30), **{"evolve.method": method, "evolve.head_epochs": 2}).run
    others = planted.filter(who >= 30).unique(pl.col("key").str.extract(r"^\d+", 0), maintain_order=True)
    others = others.with_columns(label=pl.Series(["li ZOE", "李, zoe", *(f"p{n}" for n in range(len(others) - 2))]))
    pl.concat([others, planted.filter(who == 27)[:2].with_columns(label=pl.lit("x"))]).write_parquet(
        tmp_path / "b.parquet"
    )
    found = leakage.find(run, str(tmp_path / "b.parquet"))
    assert found.filter(status="sure").select("identity", "benchmark_person").rows() == [("p27", "x")]
    assert found.filter("same_name").select("benchmark_person", "status").rows() == [("李, zoe", "doubtful")]


def test_removal_takes_out_those_people_alone_and_keeps_earlier_overrides(planted, clean_planted, tmp_path):
    results = clean_planted("verdict;a;b;note\n# mine\ndrop;3/42;;blurred\n")
    people = ["0", "2", "11"]  # under two labels; the main person of none; named like a formula
    who = pl.col("key").str.split("/").list.first()
    benchmark = planted.filter(who.is_in(people)).with_columns(label=who).gather_every(5)
    benchmark.write_parquet(tmp_path / "benchmark.parquet")
    found = leakage.find(results.run, str(tmp_path / "benchmark.parquet"))
    assert sorted(found["benchmark_person"]) == sorted(people)
    assert "p0 (14 images) matches 0" in leakage.describe(results.run, found)

    leakage.remove(results.run, found, file := tmp_path / "overrides.csv")
    once = file.read_text()
    leakage.remove(results.run, found, file)
    assert file.read_text() == once
    assert "# mine" in once
    assert "drop;3/42;;blurred" in once
    assert "'=1+1" in once
    left = clean_planted(once).label_map.drop_nulls("label").select(who).collect()["key"]
    assert set(left) >= {str(number) for number in range(40)} - set(people)
    assert not set(left) & set(people)


def test_benchmarks_that_cannot_be_compared_are_refused(planted, planted_run, tmp_path):
    frames = {
        "not one person": planted.with_columns(label=pl.lit("probe")),
        "8 values": planted.with_columns(embedding=np.random.default_rng(0).normal(size=(len(planted), 8))),
    }
    for message, frame in frames.items():
        frame.write_parquet(tmp_path / "benchmark.parquet")
        with pytest.raises(CurationError, match=message):
            leakage.find(planted_run.run, str(tmp_path / "benchmark.parquet"))
    (tmp_path / "pairs.txt").write_text("1 1\nAda 1 2\nAda 1 Bob 1\n")
    with pytest.raises(CurationError, match="--images"):
        leakage.find(planted_run.run, str(tmp_path / "pairs.txt"))


@pytest.fixture(scope="module")
def real_run(shared, lfw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leakage")
    for name in SHARED + UNSHARED:
        (folder / "faces" / name).mkdir(parents=True)
        for file in sorted((lfw / name).iterdir())[10:16]:
            shutil.copy(file, folder / "faces" / name)
    return api.clean(folder / "faces", folder / "run", model=shared / "models" / "mobilefacenet.onnx").run


@pytest.mark.parametrize("kind", ["bin", "pairs", "folder"])
def test_people_are_found_in_other_photos(real_run, lfw, tmp_path, kind):
    names = [*SHARED, "Jennifer_Aniston", "Tiger_Woods"]
    files = [lfw / name / f"{name}_000{number}.jpg" for name in names for number in (1, 2)]
    if kind == "bin":
        (tmp_path / "pack.bin").write_bytes(pickle.dumps(([file.read_bytes() for file in files], [True] * 4)))
        found = leakage.find(real_run, str(tmp_path / "pack.bin"))
    elif kind == "pairs":
        (tmp_path / "pairs.txt").write_text("".join(f"{name} 1 2\n" for name in names))
        found = leakage.find(real_run, str(tmp_path / "pairs.txt"), str(lfw))
    else:
        for file in files:
            (tmp_path / file.parent.name).mkdir(exist_ok=True)
            shutil.copy(file, tmp_path / file.parent.name)
        found = leakage.find(real_run, str(tmp_path))
    expected = ["image 0", "image 2"] if kind == "bin" else SHARED
    assert found.sort("identity").select("identity", "benchmark_person").rows() == list(
        zip(SHARED, expected, strict=True)
    )
