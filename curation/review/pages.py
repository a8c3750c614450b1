"""The app's pages. Each has an address of its own, and each answer is a form, so a reload keeps the place."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import quote

import numpy as np
import polars as pl
from flask import Blueprint, Response, abort, current_app, redirect, render_template, request, url_for

from curation.errors import CurationError
from curation.review import cards, leaks, overview, pictures, templates
from curation.review.answers import Answer, Drop, GiveBack, Place, Relate, Remove, Separate
from curation.review.catalog import PEOPLE_ORDERS, Catalog
from curation.review.session import Session
from curation.review.wording import percent, plural

PHOTOS_PER_PAGE, PEOPLE_PER_PAGE, MOVES_SHOWN = 120, 30, 30
FILES = {"style.css": "text/css", "app.js": "text/javascript"}

pages = Blueprint("pages", __name__)


def _session() -> Session:
    return current_app.extensions["review"]


def _page(view: Callable[..., Any]) -> Callable[..., Any]:
    """The view gets the session as it is now. An answer to a page of an earlier result is not taken."""

    @wraps(view)
    def current(**arguments: Any) -> Any:
        try:
            with (session := _session()).current():
                if request.method == "POST" and request.form.get("version") != session.version:
                    raise CurationError("The result has changed since that page was shown, so nothing was saved.")
                return view(session, **arguments)
        except (CurationError, OSError) as error:
            return render_template("problem.html", problem=str(error), review=None, place=""), 409

    return current


def _render(template: str, review: Session, place: str, **values: Any) -> str:
    here = request.full_path.removeprefix(url_for(".home"))
    return render_template(template, review=review, catalog=review.catalog, place=place, here=here, **values)


def _back(page: str | None = None) -> Any:
    """To a page of the app, wherever a form says."""
    return redirect(url_for(".home") + quote(request.form.get("here", "") if page is None else page, safe="?&=%+"), 303)


def _paged(count: int, size: int) -> tuple[slice, dict[str, Any]]:
    last = max(1, -(-count // size))
    page = min(max(request.args.get("page", 1, int), 1), last)
    known = {name: request.args[name] for name in ("name", "text", "order", "source") if name in request.args}
    links = {n: url_for(request.endpoint or "", **known, page=n) for n in (page - 1, page + 1) if 1 <= n <= last}  # type: ignore[arg-type]
    return slice((page - 1) * size, page * size), {"page": page, "last": last, "links": links}


@pages.get("/file/<any('style.css', 'app.js'):name>")
def file(name: str) -> Response:
    return Response(templates.OPTIONS["loader"].get_source(current_app.jinja_env, name)[0], mimetype=FILES[name])


@pages.get("/photo/<version>/<int:row>")
def photo(version: str, row: int) -> Response:
    with (session := _session()).lock:
        catalog, is_current = session.catalog, version == session.version
    if not (is_current and catalog.manifest.has_images and row < len(catalog.shown) and catalog.shown[row]):
        abort(404)
    try:
        content = dict(pictures.read(catalog.manifest, [row]))[row]
    except (OSError, KeyError):
        abort(404)
    return Response(pictures.thumbnail(content, *pictures.BEST), mimetype="image/webp")


@pages.get("/")
@_page
def home(review: Session) -> str:
    return _render("home.html", review, "home", **overview.headline(review.catalog.results))


@pages.get("/report")
@_page
def report(review: Session) -> Response:
    return Response(review.catalog.results.report.read_bytes(), mimetype="text/html")


@pages.get("/people")
@_page
def people(review: Session) -> str:
    catalog, text = review.catalog, request.args.get("text", "").strip()
    order = request.args.get("order", "") if request.args.get("order") in PEOPLE_ORDERS else PEOPLE_ORDERS[0]
    found, labels = catalog.search(text) if text else (catalog.people, np.empty(0, int))
    in_keys = bool(text) and ("keys" in request.args or not len(found) + len(labels))
    rows = catalog.search_keys(text) if in_keys else np.empty(0, int)
    part, paging = _paged(len(found), PEOPLE_PER_PAGE)
    listed = found.sort(pl.col("identity") == text, order, descending=True, maintain_order=True)[part].to_dicts()
    for person, members in zip(listed, catalog.members_of([person["person"] for person in listed]), strict=True):
        person["side"] = cards.side(catalog, members)
    values = {
        "labels": catalog.labels[labels[:PHOTOS_PER_PAGE]].to_dicts(),
        "photos": catalog.photos(rows[:PHOTOS_PER_PAGE]),
    }
    totals = {"people": len(found), "labels": len(labels), "photos": len(rows) if in_keys else None}
    return _render(
        "people.html", review, "people", people=listed, text=text, order=order, paging=paging, totals=totals, **values
    )


def _person(catalog: Catalog, name: str) -> int:
    if not name.strip():
        raise CurationError("Type the name of the other person first.")
    if name in catalog.number:
        return catalog.number[name]
    if len(found := catalog.called(name)) != 1:
        raise CurationError(f"Nobody is called {name!r} now. Search for them under People.")
    return found[0]


@pages.get("/person")
@_page
def person(review: Session) -> str:
    catalog = review.catalog
    members = catalog.members(number := _person(catalog, request.args["name"]))
    left = catalog.under(np.flatnonzero(catalog.main == number))
    left = catalog.least_sure_first(left[catalog.person[left] != number])
    part, paging = _paged(max(len(members), len(left)), PHOTOS_PER_PAGE)
    return _render(
        "person.html",
        review,
        "people",
        whole=cards.side(catalog, members),
        photos=catalog.photos(catalog.least_sure_first(members)[part]),
        left=catalog.photos(left[part]),
        totals={"arrived": int(catalog.changed[members].sum()), "left": len(left)},
        groups=[cards.side(catalog, rows) for rows in cards.parts(catalog, members)],
        lookalikes=[cards.side(catalog, rows) for rows in catalog.members_of(catalog.lookalikes(number))],
        paging=paging,
    )


@pages.get("/label")
@_page
def label(review: Session) -> str:
    catalog = review.catalog
    found = catalog.labels.filter("shown", source=request.args["source"], original_label=request.args["name"])["given"]
    if found.is_empty():
        raise CurationError(f"There is no label {request.args['name']!r}.")
    rows = catalog.least_sure_first(catalog.under([found[0]]))
    part, paging = _paged(len(rows), PHOTOS_PER_PAGE)
    values = {"name": catalog.label_name(found[0]), "main": catalog.name(catalog.main[found[0]]), "total": len(rows)}
    return _render("label.html", review, "people", photos=catalog.photos(rows[part]), paging=paging, **values)


def _save(review: Session, answer: Answer, text: str, here: str | None = None, then: str | None = None) -> Any:
    if plan := review.answer(answer, text, here or request.form.get("here", ""), request.form.get("confirmed")):
        form = [(name, value) for name, value in request.form.items(multi=True) if name != "confirmed"]
        replaced = [
            cards.verdict(review.catalog, review.book.standing[entry], entry.text)
            for entry in plan.replaced[:MOVES_SHOWN]
        ]
        return _render("confirm.html", review, "", text=text, plan=plan, replaced=replaced, form=form)
    return _back(then)


@pages.post("/photos")
@_page
def answer_on_photos(review: Session) -> Any:
    catalog, action = review.catalog, request.form["action"]
    rows = np.unique([row for row in request.form.getlist("row", int) if 0 <= row < len(catalog.shown)]).astype(int)
    if not len(rows := rows[catalog.shown[rows]]):
        raise CurationError("No photo was selected.")
    photos = plural(len(rows), "photo")
    if action in ("keep", "move"):
        number = _person(catalog, request.form["person" if action == "keep" else "target"])
        return _save(review, Place(rows, number), f"{photos}: {catalog.name(number)}")
    answers: dict[str, tuple[Callable[[np.ndarray], Answer], str]] = {
        "drop": (Drop, "dropped"),
        "separate": (Separate, "a new person"),
        "back": (GiveBack, "back to the label"),
    }
    kind, words = answers.get(action) or abort(400)
    return _save(review, kind(rows), f"{photos}: {words}")


@pages.post("/people")
@_page
def answer_on_people(review: Session) -> Any:
    catalog, form = review.catalog, request.form
    members = catalog.members(number := _person(catalog, form["person"]))
    if "part" in form:
        parts = dict(enumerate(cards.parts(catalog, members)))
        part = parts[index] if (index := form.get("part", -1, int)) in parts else abort(400)
        answer = Relate(np.setdiff1d(members, part), part, False)
        return _save(review, answer, f"{plural(len(part), 'photo')}: not {catalog.name(number)}")
    if (other := _person(catalog, form["other"])) == number:
        raise CurationError("That is this person.")
    same = form.get("same") != "no"
    text = f"{catalog.name(number)} and {catalog.name(other)}: {'one person' if same else 'two people'}"
    return _save(review, Relate(members, catalog.members(other), same), text)


@pages.get("/questions")
@_page
def questions(review: Session) -> str:
    """A rank counts only for the result that it was shown with."""
    start = max(1, request.args.get("from", 1, int)) if request.args.get("of") == review.version[:8] else 1
    asked = next(review.questions(start), None)
    card = asked and cards.question(review.catalog, asked)
    total = review.catalog.results.review.select(pl.len()).collect().item()
    return _render("question.html", review, "questions", asked=asked, card=card, start=start, total=total)


@pages.post("/questions")
@_page
def answer_question(review: Session) -> Any:
    card = cards.question(review.catalog, review.question(rank := request.form.get("rank", 0, int)))
    text, answer = dict(enumerate(card.choices)).get(request.form.get("choice", -1, int)) or abort(400)
    here, then = (f"questions?of={review.version[:8]}&from={start}" for start in (rank, rank + 1))
    return _save(review, answer, f"Question {rank}: {text}", here, then)


@pages.get("/audit")
@_page
def audit(review: Session) -> str:
    card = None if (row := review.audit.next()) is None else cards.audited(review.catalog, row)
    return _render("audit.html", review, "audit", row=row, card=card, estimate=review.audit.estimate())


@pages.post("/audit")
@_page
def answer_audit(review: Session) -> Any:
    """Only for the photo whose turn it is, so a second click or a second tab adds nothing."""
    if request.form.get("row", -1, int) == (-1 if (row := review.audit.next()) is None else row):
        if request.form["choice"] == "undo":
            review.audit.undo()
        elif row is not None:
            review.audit.answer(row, {"right": True, "wrong": False}.get(request.form["choice"]))
    return _back()


@pages.get("/leakage")
@_page
def leakage(review: Session) -> str:
    catalog, found = review.catalog, leaks.standing(review.catalog)
    removals = (override.subjects[0] for override in review.book.standing.values() if override.removes)
    removed = {(catalog.main if kind == "label" else catalog.person)[number] for kind, number in removals}
    counts = Counter(leak.row["status"] for leak in found if leak.person not in removed)
    part, paging = _paged(len(found), PEOPLE_PER_PAGE)
    found = sorted(found, key=lambda leak: leak.person in removed)[part]
    sides = (cards.side(catalog, rows) for rows in catalog.members_of([leak.person for leak in found]))
    shown = [(leak, side, leak.person in removed) for leak, side in zip(found, sides, strict=True)]
    return _render("leakage.html", review, "leakage", shown=shown, counts=counts, paging=paging, percent=percent)


@pages.post("/leakage")
@_page
def answer_leak(review: Session) -> Any:
    catalog, choice = review.catalog, request.form["choice"]
    if (leak := next((leak for leak in leaks.standing(catalog) if leak.id == request.form["leak"]), None)) is None:
        raise CurationError("`curation leakage` has run since that page was shown, so nothing was saved.")
    if choice == "remove":
        return _save(review, Remove(np.array([leak.person])), f"{catalog.name(leak.person)}: removed")
    leaks.set_status(catalog.run, leak, choice if choice in (leaks.DOUBTFUL, leaks.DISMISSED) else abort(400))
    return _back()


@pages.post("/undo")
@_page
def undo(review: Session) -> Any:
    is_last = review.steps and review.steps[-1].id == request.form.get("step", 0, int)
    return _back(review.undo().page if is_last else None)


@pages.post("/apply")
@_page
def apply(review: Session) -> Any:
    review.apply()
    return _back("changes")


@pages.get("/changes")
@_page
def changes(review: Session) -> Any:
    if review.moved is None:
        return _back("")
    groups = (
        review.moved.group_by("before", "after").agg("row").sort(-pl.col("row").list.len().cast(int), "before", "after")
    )
    moves = [
        cards.side(review.catalog, np.array(rows), f"{before or 'Dropped'} → {after or 'dropped'}")
        for before, after, rows in groups.head(MOVES_SHOWN).iter_rows()
    ]
    return _render("changes.html", review, "", moves=moves, photos=len(review.moved), more=len(groups) - len(moves))
