const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const pictures = JSON.parse(byId("pictures").textContent);
const verdicts = new Verdicts(data);
const ANSWERS = [["A", "Accept"], ["R", "Reject"], ["E", "Else"]];
const number = (count) => count.toLocaleString("en-US");

let gallery = data.galleries.find(({ cards }) => cards.length) ?? data.galleries[0];
let shown = []; // { card, element } of the cards that pass the search and the filter
let current = 0;

// Children are nodes or plain text, so no name is ever read as HTML.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const verdictOf = (choice) => choice.slice(1);
const answerOf = (card) => card.choices.findIndex((choice) => verdicts.has(verdictOf(choice)));
const stateOf = (card) => ["open", "accepted"][answerOf(card) + 1] ?? "rejected";

function matching(cards) {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const filter = byId("filter").value;
  return cards.filter((card) => {
    const names = card.sides.flatMap(([caption, faces]) => [caption, ...faces.flatMap((face) => data.faces[face])]);
    const text = [card.title, card.evidence, ...names].join("\n").toLowerCase();
    return words.every((word) => text.includes(word)) && (filter === "all" || filter === stateOf(card));
  });
}

function drawFace(face) {
  const [source, key] = data.faces[face];
  const title = `${key} in ${source}`;
  return pictures[face]
    ? element("img", { src: pictures[face], alt: key, title, width: 112, height: 112 })
    : element("span", { className: "blank", title }, key);
}

function drawCard(card, place) {
  const sides = card.sides.map(([caption, faces]) =>
    element("figure", {}, element("div", {}, ...faces.map(drawFace)), element("figcaption", {}, caption)),
  );
  const buttons = card.choices.map(([text], choice) => {
    const [key, word] = ANSWERS[choice];
    const onclick = () => answer(place, answerOf(card) === choice ? -1 : choice);
    return element("button", { onclick }, element("kbd", {}, key), ` ${word}: `, element("b", {}, text));
  });
  return element(
    "article",
    { tabIndex: -1, onclick: () => select(place, false) },
    element("h3", {}, card.title, element("small", {}, card.evidence)),
    element("div", { className: "sides" }, ...sides),
    element("div", { className: "choices" }, ...buttons),
  );
}

function draw() {
  const tabs = data.galleries.map((each) => {
    const count = element("small", {}, number(matching(each.cards).length));
    const properties = { id: `tab-${each.name}`, ariaPressed: each === gallery, onclick: () => openGallery(each) };
    return element("button", properties, each.title, count);
  });
  byId("tabs").replaceChildren(...tabs);
  shown = matching(gallery.cards).map((card, place) => ({ card, element: drawCard(card, place) }));
  byId("cards").replaceChildren(...shown.map((each) => each.element));
  select(0, false);
  showAnswers();
}

function showAnswers() {
  for (const { card, element } of shown) {
    const answer = answerOf(card);
    element.dataset.state = stateOf(card);
    element.querySelectorAll("button").forEach((button, choice) => (button.ariaPressed = choice === answer));
  }
  const states = gallery.cards.map(stateOf);
  const answered = states.filter((state) => state !== "open").length;
  const accepted = states.filter((state) => state === "accepted").length;
  const tally = answered ? ` You accepted ${accepted} of ${answered} (${Math.round((100 * accepted) / answered)}%).` : "";
  byId("about").textContent = `${gallery.about} Showing ${number(shown.length)} of ${number(gallery.total)}.${tally}`;
  byId("count").textContent = `(${number(verdicts.given.length)} new)`;
}

function openGallery(next) {
  gallery = next;
  draw();
  byId("review").scrollIntoView();
}

function select(place, scroll = true) {
  shown[current]?.element.classList.remove("current");
  current = Math.max(0, Math.min(place, shown.length - 1));
  shown[current]?.element.classList.add("current");
  if (scroll) {
    shown[current]?.element.focus({ preventScroll: true });
    shown[current]?.element.scrollIntoView({ block: "center" });
  }
}

// Give one of a card's answers, or with -1 take it back.
function answer(place, choice) {
  const asked = shown[place].card.choices.map(verdictOf);
  verdicts.replace(asked, asked[choice]);
  showAnswers();
}

function answerByKey(choice) {
  if (!shown[current]?.card.choices[choice]) return;
  const { top, bottom } = shown[current].element.getBoundingClientRect();
  if (bottom < 0 || top > innerHeight) return select(current); // never a verdict on a card that was not seen
  answer(current, choice);
  select(current + 1);
}

function undo() {
  if (!shown.length) return;
  if (answerOf(shown[current].card) < 0) select(current - 1);
  answer(current, -1);
}

function download() {
  const href = URL.createObjectURL(new Blob([verdicts.csv()], { type: "text/csv" }));
  element("a", { href, download: "overrides.csv" }).click();
}

const turn = (step) => openGallery(data.galleries.at((data.galleries.indexOf(gallery) + step) % data.galleries.length));
const KEYS = {
  a: () => answerByKey(0),
  r: () => answerByKey(1),
  e: () => answerByKey(2),
  u: undo,
  j: () => select(current + 1),
  k: () => select(current - 1),
  "]": () => turn(1),
  "[": () => turn(-1),
  "/": () => byId("search").focus(),
  s: download,
};

document.addEventListener("keydown", (event) => {
  if (event.target === byId("search")) {
    if (event.key === "Enter" || event.key === "Escape") {
      event.preventDefault();
      event.target.blur();
      select(0);
    }
  } else if (!event.metaKey && event.ctrlKey === event.altKey && KEYS[event.key.toLowerCase()]) {
    event.preventDefault(); // Ctrl and Alt together are AltGr, which many layouts need for brackets
    KEYS[event.key.toLowerCase()]();
  }
});
byId("search").oninput = byId("filter").onchange = draw;
byId("download").onclick = download;
draw();
