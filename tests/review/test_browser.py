"""The report in a real headless Chromium."""

import csv
import io
import shutil

import polars as pl
import pytest

from curation import api

DISABLED = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[f"--disable-{name}" for name in DISABLED])


@pytest.fixture
def visit(browser):
    """Open a run's report at a gallery. The page may raise no error, open no dialog and load nothing else."""
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))

    def open_report(results, gallery):
        page.goto(results.report.as_uri())
        page.click(f"#tab-{gallery}")
        return page

    yield open_report
    page.context.close()
    assert trouble == []


def search(page, text):
    page.keyboard.press("/")
    page.fill("#search", text)
    page.keyboard.press("Enter")


def download(page):
    with page.expect_download() as started:
        page.keyboard.press("s")
    return started.value.path().read_text(encoding="utf-8")


def rows(text):
    return [row[:3] for row in csv.reader(io.StringIO(text.removeprefix("\ufeff")))][1:]


def test_verdicts_given_by_keyboard_hold_and_outlast_the_next_review(visit, planted_run, clean_planted):
    page = visit(planted_run, "merges")
    search(page, "alias")
    page.keyboard.press("r")
    search(page, "")
    page.keyboard.type("]]]ar")
    assert "You accepted 1 of 2 (50%)" in page.inner_text("#about")
    [apart, drop, keep] = rows(first := download(page))
    assert (apart, drop[0], keep[0]) == (["different", "alias", "p0"], "drop", "keep")

    second = clean_planted(first + "# seen twice; unsure\n")
    fate = dict(second.label_map.select("key", "identity").collect().iter_rows())
    assert (fate["0/0"], fate["0/13"], fate[drop[1]]) == ("alias", "p0", None)
    assert fate[keep[1]] is not None

    page = visit(second, "overrides")
    search(page, f"dropped {drop[1]}")
    page.keyboard.press("r")
    assert rows(download(page)) == [apart, keep, ["# seen twice; unsure", "", ""], ["keep", drop[1], ""]]


def test_answers_can_be_changed_and_taken_back_and_survive_a_reload(visit, planted_run):
    page = visit(planted_run, "relabels")
    page.keyboard.type("ake" + "au")
    page = visit(planted_run, "relabels")
    assert [verdict for verdict, *_ in rows(download(page))] == ["drop"]
    page.select_option("#filter", "rejected")
    assert page.locator("article").count() == 1
    page.click("article button[aria-pressed=true]")
    assert rows(download(page)) == []


def test_typing_a_search_gives_no_verdict(visit, planted_run):
    page = visit(planted_run, "drops")
    page.keyboard.type("/are")
    assert page.input_value("#search") == "are"
    assert page.inner_text("#count") == "(0 new)"


def test_awkward_names_stay_text_on_the_page_and_in_the_download(visit, planted, planted_run, clean_planted):
    page = visit(planted_run, "relabels")
    titles = page.locator("h3").all_inner_texts()
    assert any("to </script><img src=x onerror=alert(1)>" in title for title in titles)
    assert page.locator("img").count() == 0
    page.keyboard.type("a" * len(titles))
    text = download(page)
    assert {'\'=1+1,"x"', "Zoë 李", "007", "{identity}"} <= {label for *_, label in rows(text)}
    ruled = clean_planted(text).label_map.filter(reason="override", action="relabel")
    assert ruled.select(pl.len()).collect().item() == len(titles)


def test_names_that_two_sources_share_are_told_apart(visit, planted, tmp_path):
    sources = [tmp_path / "one.parquet", tmp_path / "two.parquet"]
    for source, parity in zip(sources, (0, 1), strict=True):
        planted.gather_every(2, parity).write_parquet(source)
    page = visit(api.clean(sources, tmp_path / "first"), "merges")
    search(page, "p35")
    page.keyboard.press("r")
    (tmp_path / "overrides.csv").write_text(download(page), encoding="utf-8")
    again = api.clean(sources, tmp_path / "second", overrides=tmp_path / "overrides.csv")
    assert again.identities.filter(original_label="p35").collect()["identity"].n_unique() == 2
