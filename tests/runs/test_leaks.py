"""From `curation leakage` to the page where its doubts are settled."""

import re

import curation
from curation.commands import leakage, review
from curation.review import server


def test_a_set_is_not_clear_until_the_doubtful_ones_are_settled(site):
    for name, person in {"ada": 0, "someone": 6, "Hal": 40, "Ivy": 41, "Max": 42}.items():
        (folder := site.root / "benchmark" / name).mkdir(parents=True)
        for shot in (20, 21):
            (folder / f"{shot}.jpg").write_bytes(site.photo(person, shot))

    def check():
        found = curation.leakage(site.out, site.root / "benchmark", remove=site.overrides)
        return dict(found.select("identity", "status").rows()), leakage.describe(curation.Results(site.out).run, found)

    site.clean()
    assert check()[0] == {"Ada": "sure", "Gus": "sure", "Hal": "doubtful", "Ivy": "doubtful"}
    assert site.overrides.read_text().split()[1:] == ["remove,Ada,", "remove,Gus,"]
    assert (site.out / "leakage.parquet").stat().st_mode & 0o077 == 0
    site.clean()
    found, text = check()
    assert found == {"Hal": "doubtful", "Ivy": "doubtful"} and "not clear" in text

    session = review.open_session(site.out)
    app = server.make_app(session, "secret").test_client()
    assert "/secret/leakage" in app.get("/secret/").text

    def answer(name, choice):
        page = app.get("/secret/leakage").text
        card = next(card for card in page.split("<article")[1:] if f"{name}, in benchmark" in card)
        assert card.count("data:image/webp") == 2 and card.count("/secret/photo/") == 4
        form = dict(re.findall(r'name="(\w+)" value="([^"]*)"', card)) | {"choice": choice}
        return app.post("/secret/leakage", data=form, follow_redirects=True).text

    assert "1 doubtful and 0 sure" in answer("Hal", "dismissed")
    assert "2 doubtful and 0 sure" in answer("Hal", "doubtful")
    answer("Hal", "dismissed")
    assert "0 doubtful and 0 sure" in answer("Ivy", "remove")
    session.apply()
    assert check() == ({}, "Nobody in the set was found in the benchmark.")
    assert {"Hal", "Ivy"} & set(site.export()["identity"]) == {"Hal"}

    curation.forget(site.out, "Hal", show=None)
    assert not (site.out / "leakage.parquet").exists()
