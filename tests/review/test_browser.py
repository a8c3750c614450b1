"""The review app in a real headless Chromium, over several rounds.

In the planted set, nine photos of person 2 are filed under p1, and are split off as p1~2.
"""

import shutil
import threading
from contextlib import ExitStack
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest

import curation
from curation.commands.review import open_session
from curation.review import server

DISABLED = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[f"--disable-{name}" for name in DISABLED])


@pytest.fixture
def tab(browser):
    """Opens a page of the app in a new tab. No page may raise an error, open a dialog or load from elsewhere."""
    context, trouble, urls = browser.new_context(), [], {}
    context.set_default_timeout(15_000)
    context.on("weberror", lambda error: trouble.append(error.error))
    context.on("console", lambda message: "409" in message.text or trouble.append(message.text))
    context.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: request.url.startswith(tuple(urls.values())) or trouble.append(request.url))
    with ExitStack() as stack:

        def open_page(session, path=""):
            if session not in urls:
                listener, urls[session] = stack.enter_context(server.listening(session, 0))
                threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
                stack.callback(listener.shutdown)
            (page := context.new_page()).goto(urls[session] + path)
            return page

        yield open_page
        context.close()
    assert trouble == []


def click(page, selector):
    with page.expect_navigation():
        page.click(selector)


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def select(page, *keys):
    for key in keys:
        page.check(f"input[aria-label='{key}']")


def verdicts(session):
    return [line.split(",")[0] for line in session.file.read_text().splitlines()[1:]] if session.file.exists() else []


def second_person(fates):
    return [fates[f"2/{n}"] for n in range(33, 42)]


@pytest.fixture
def doubtful(planted, clean_planted):
    """Faces so unclear that there are many questions."""
    blur = np.random.default_rng(1).normal(size=(len(planted), 96)).astype(np.float32)
    frame = planted.with_columns(embedding=planted["embedding"].to_numpy() + 1.1 * blur)
    return open_session(clean_planted(frame=frame).run.out)


@pytest.fixture
def siblings(planted, clean_planted):
    """The two people under p1 look so alike that their split is in doubt."""
    vectors = planted["embedding"].to_numpy().copy()
    vectors[28:42] += 0.35 * (vectors[14:28].mean(0) - vectors[28:42].mean(0))
    return open_session(clean_planted(frame=planted.with_columns(embedding=vectors)).run.out)


def test_a_rejected_split_holds_when_one_of_its_photos_is_dropped(tab, session, fates):
    page = tab(session, "person?name=p1~2")
    page.fill("input[name=other]:visible", "P1")
    click(page, "button:text-is('Merge')")
    click(page, "#apply")
    assert set(second_person(fates(session))) == {"p1"}
    assert "p1~2 → p1" in page.inner_text("main")

    [named] = [key for key in session.file.read_text().split()[1].split(",") if key.startswith("2/")]
    select(page := tab(session, "person?name=p1"), named)
    click(page, "button[value=drop]")
    click(page, "#apply")
    assert fates(session)[named] is None
    assert {name for key, name in fates(session).items() if key.startswith("2/") and key != named} == {"p1"}


@pytest.mark.parametrize("way", ["back to the label", "merge"])
def test_an_accepted_split_is_not_asked_again_and_can_be_undone_whole(tab, siblings, way):
    session = siblings
    asked = next(q for q in session.questions() if q["kind"] == "two_people" and not q["together"])
    both = np.r_[session.catalog.side(asked["row"]), session.catalog.side(asked["other_row"])]
    names = [session.catalog.name(session.catalog.person[asked[end]]) for end in ("row", "other_row")]
    page = tab(session, f"questions?of={session.version[:8]}&from={asked['rank']}")
    assert "Two people" in page.inner_text("button[value='0']")
    press(page, "1")
    click(page, "#apply")
    assert (asked["key"], asked["other_key"]) not in session.catalog.results.review.collect()["key", "other_key"].rows()

    page = tab(session, f"person?name={quote(names[0])}")
    if way == "merge":
        page.fill("input[name=other]:visible", names[1])
        click(page, "button:text-is('Merge')")
        assert "These are two people" in page.inner_text("main") and verdicts(session) == ["different_group"]
        press(page, "y")
    else:
        page.locator("#photos input").first.click()
        page.locator("#photos input").last.click(modifiers=["Shift"])
        page.fill("input[name=target]", names[1])
        click(page, "button[value=move]:visible")
    click(page, "#apply")
    assert len(set(session.catalog.person[both])) == 1


def test_both_sides_of_an_accepted_split_go_back_to_their_label(tab, session, fates):
    page = tab(session, "person?name=p1")
    page.evaluate("document.querySelector('#lookalikes [name=other]').value = 'p1~2'")
    click(page, "#lookalikes button[value=no]")
    click(page, "#apply")
    select(page := tab(session, "person?name=p1"), *(f"2/{n}" for n in range(33, 42)), "1/14")
    click(page, "button[value=back]")
    click(page, "#apply")
    assert set(second_person(fates(session))) == {"p1"}


def test_a_merged_person_can_be_parted(tab, session, fates):
    assert fates(session)["0/0"] == fates(session)["0/13"]
    page = tab(session, "person?name=p0")
    click(page, "#groups article:has-text('alias') button")
    click(page, "#apply")
    assert [fates(session)[f"0/{n}"] for n in (0, 4, 5, 13)] == ["alias", "alias", "p0", "p0"]


def test_two_tabs_an_edit_by_hand_and_a_rerun_lose_nothing(tab, session, planted):
    first, second = tab(session, "person?name=p33"), tab(session, "person?name=p34")
    select(first, "33/462")
    select(second, "34/476")
    click(first, "button[value=drop]")
    with session.file.open("a") as file:
        file.write("# by hand\nsame,p36,p37")
    click(second, "button[value=drop]")
    assert verdicts(session) == ["drop", "# by hand", "same", "drop"]
    click(second, "#undo")
    assert verdicts(session) == ["drop", "# by hand", "same"]

    assert curation.clean(planted, session.out).summary["overrides"] == 2
    select(first, "33/463")
    click(first, "button[value=drop]")
    assert "nothing was saved" in first.inner_text("main")
    click(first, "text=Go back")
    assert "You: drop" in first.inner_text("#left")


def test_keys_answer_only_the_card_in_view_and_a_reload_keeps_the_place(tab, doubtful):
    page = tab(doubtful, "questions")
    page.keyboard.type("/1s")
    assert page.input_value("input[type=search]") == "1s"
    page.evaluate("document.activeElement.blur(); document.body.style.paddingBottom = '3000px'; scrollTo(0, 2000)")
    page.keyboard.press("1")
    assert verdicts(doubtful) == [] and page.evaluate("scrollY") < 500

    press(page, "s")
    press(page, "2")
    place = page.inner_text("h1")
    page.reload()
    assert page.inner_text("h1") == place and place.startswith("Question 3") and len(doubtful.steps) == 1
    press(page, "u")
    assert page.inner_text("h1").startswith("Question 2") and verdicts(doubtful) == []


def test_a_double_click_is_one_answer(tab, doubtful):
    page = tab(doubtful, "questions")
    for clicks in (1, 2):  # the second lands on the next page
        page.locator("button[value='0']").hover()
        page.mouse.down(click_count=clicks)
        page.mouse.up(click_count=clicks)
        page.wait_for_selector("h1:has-text('Question 2')")
        page.wait_for_load_state()
    page.reload()
    assert len(doubtful.steps) == 1 and page.inner_text("h1").startswith("Question 2")


def test_the_audit_counts_each_of_its_own_answers_once(tab, doubtful):
    press(tab(doubtful, "questions"), "2")
    page, stale = tab(doubtful, "audit"), tab(doubtful, "audit")
    for key in "121u1":
        press(page, key)
    press(stale, "2")
    assert stale.inner_text("#estimate").startswith("1 of 3 wrong")


def test_awkward_names_stay_text(tab, session, fates):
    for name in ("</script><img src=x onerror=alert(1)>", '=1+1,"x"', "Zoë 李", "007", "{identity}"):
        page = tab(session, "person?name=p33")
        page.locator("#photos input").nth(len(session.steps)).check()
        page.fill("input[name=target]", name)
        press(page, "Enter")
        page = tab(session, f"person?name={quote(name)}")
        assert page.inner_text("h1") == name and page.locator("img").count() == 0
    click(page, "#apply")
    assert len({name for key, name in fates(session).items() if key.startswith("33/")}) == 6
    assert "'=1+1" in session.file.read_text()


def test_names_that_two_sources_share_are_told_apart(tab, planted, tmp_path):
    sources = [tmp_path / "one.parquet", tmp_path / "two.parquet"]
    for source, parity in zip(sources, (0, 1), strict=True):
        planted.gather_every(2, parity).with_columns(key=pl.int_range(pl.len()).cast(pl.String) + ".jpg").write_parquet(
            source
        )
    curation.clean(sources, tmp_path / "run")
    page = tab(session := open_session(tmp_path / "run"), "person?name=p35")
    assert {"one.parquet", "two.parquet"} <= set(page.inner_text("#photos").replace(",", " ").split())
    page.locator("#photos .grid > div:has-text('two.parquet') input").first.check()
    click(page, "button[value=drop]")
    click(page, "#apply")
    assert (
        session.catalog.results.label_map.filter(action="drop", reason="override").collect()["source"].item()
        == "two.parquet"
    )
