"""A verdict is never lost, and never lands on another image."""

import shutil

import polars as pl
import pytest

import curation
from curation import CurationError


def dropped(results):
    return sorted(results.label_map.filter(action="drop").collect()["key"])


@pytest.mark.parametrize("place", [1, 2])
def test_a_sorted_file_applies_every_verdict(site, place):
    lines = ["drop,Di/Di0.jpg,", "drop,Ed/Ed0.jpg,"]
    site.overrides.write_text("\n".join([*lines[:place], "verdict,a,b", *lines[place:]]))
    assert dropped(site.clean(overrides=site.overrides)) == ["Di/Di0.jpg", "Ed/Ed0.jpg"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('verdict,a,b,note\ndrop,Di/Di0.jpg,,"6 ft\nremove,Ada,,\n', "line 2: a quote opens"),
        ('verdict,a,b,note\ndrop,Di/Di0.jpg,,"6 ft\nremove,Ada,,2"\n', "line 2: a quote opens"),
        ("delete,Ada,\nverdict,a,b\n", "line 1: unknown verdict 'delete'"),
        ("note,verdict,a,b\n#12 ticket,remove,Ada,\n", "line 2: it starts with #, yet holds a verdict"),
        ("Keep this file\nremove Ada\nverdict,a,b\n", "line 2: it looks like a verdict"),
        ("remvoe,Nobody,\nverdict,a,b\n", "line 1: unknown verdict 'remvoe'"),
    ],
)
def test_what_looks_like_a_verdict_is_not_passed_over(site, text, message):
    site.overrides.write_text(text)
    with pytest.raises(CurationError, match=message):
        site.clean(overrides=site.overrides)


@pytest.fixture
def table(planted, tmp_path):
    """Cleans the planted embeddings as a file with no keys, and gives the true names of what verdicts dropped."""

    def clean(frame, *lines, out="run", name="faces.parquet"):
        frame.drop("key").write_parquet(tmp_path / name)
        (overrides := tmp_path / "overrides.csv").write_text("\n".join(["verdict,a,b", *lines]))
        rows = curation.clean(tmp_path / name, tmp_path / out, overrides=overrides).label_map.collect()
        return sorted(frame["key"][int(key)] for key in rows.filter(action="drop", reason="override")["key"])

    return clean


@pytest.mark.parametrize("rerun", [{}, {"out": "other", "name": "second.parquet"}])
def test_a_row_number_follows_its_image_when_rows_are_deleted(table, planted, rerun):
    assert table(planted, "drop,400") == ["28/400"]
    assert table(planted[50:], "drop,400", **rerun) == ["28/400"]
    assert table(planted[50:], "drop,400", "drop,400", **rerun) == ["28/400", "32/450"]


def test_a_new_verdict_means_the_rows_of_the_last_run(table, planted):
    assert table(planted) == []
    assert table(planted[50:], "drop,400") == ["28/400"]


def test_a_verdict_on_a_deleted_row_is_an_error_until_its_line_goes(table, planted):
    table(planted, "drop,400")
    rest = planted.filter(pl.col("key") != "28/400")
    with pytest.raises(CurationError, match=r"line 2: the image that '400' meant .* cannot be found in the sources"):
        table(rest, "drop,400")
    assert table(rest) == []
    assert table(rest, "drop,400") == ["28/401"]


def test_row_numbers_hold_for_the_same_rows_under_another_teacher(table, planted):
    table(planted, "drop,400")
    other = planted.with_columns(embedding=planted["embedding"].to_numpy()[:, ::-1].copy())
    assert table(other, "drop,400", out="other") == ["28/400"]


def test_a_row_number_is_not_guessed_when_the_store_is_gone(table, planted, tmp_path):
    table(planted)
    shutil.rmtree(tmp_path / "run" / "store")
    with pytest.raises(CurationError, match="cannot be found"):
        table(planted[50:], "drop,400")
    assert table(planted, "drop,400") == ["28/400"]


def test_a_label_that_starts_with_a_space_can_be_named(planted, clean_planted):
    frame = planted.with_columns(pl.col("label").replace("p20", " p21"))
    rows = clean_planted("verdict,a,b\nremove, p21,\n", frame).label_map.filter(reason="removed").collect()
    assert rows["original_label"].mode().to_list() == [" p21"]


def test_a_new_name_can_be_removed_and_passes_to_nobody_else(planted, clean_planted):
    frame = planted.with_columns(
        label=pl.when(pl.col("key").str.contains("^3[56]/")).then(pl.lit("p37")).otherwise("label")
    )

    def people(results):
        rows = results.label_map.filter(pl.col("identity").str.starts_with("p37")).collect()
        return dict(rows.select("identity", pl.col("key").str.extract(r"^(\d+)")).unique().iter_rows())

    before = people(clean_planted(None, frame))
    assert set(before) == {"p37", "p37~2", "p37~3"}
    after = clean_planted("verdict,a,b\nremove,p37~2,\n", frame)
    assert people(after) == {name: before[name] for name in ("p37", "p37~3")}
    assert after.summary["reasons"]["removed"] == 14


def test_leakage_adds_its_lines_and_changes_nothing_else(site):
    text = '\ufeffChecked on Monday\r\n\r\nnote;verdict;a;b\r\n# mine\r\n"a; b";drop;Di/Di0.jpg'
    (real := site.root / "shared.csv").write_bytes(text.encode())
    real.chmod(0o600)
    site.overrides.symlink_to(real)
    site.clean(overrides=site.overrides)
    (site.root / "benchmark").mkdir()
    for name in ("Gus", "Hal"):
        (site.root / "benchmark" / name).symlink_to(site.faces / name)
    for _ in range(2):
        curation.leakage(site.out, site.root / "benchmark", remove=site.overrides)
    assert real.read_bytes().decode() == text + "\r\n;remove;Gus;\r\n;remove;Hal;\r\n"
    assert site.overrides.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
