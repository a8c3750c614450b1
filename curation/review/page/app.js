"use strict";

// Keys and selection only. Every answer is a plain form, and the server decides what it means.
const isOnScreen = (element) => {
  const { top, bottom } = (element.closest("article")?.querySelector(".sides") ?? element).getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
};

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox]), select, textarea");
  if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === event.key.toLowerCase());
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else if (isOnScreen(control)) control.click();
  else (control.closest("article") ?? control).scrollIntoView(); // never an answer on faces that are not in view
});

// The second click of a double click would land on the next page's button.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

let sent = false;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (sent) return event.preventDefault();
  sent = true;
  if (event.submitter?.dataset.busy) event.submitter.textContent = event.submitter.dataset.busy;
});
addEventListener("pageshow", () => (sent = false));

const boxes = [...document.querySelectorAll(".grid input")];
let last = null;
function showSelection() {
  const count = boxes.filter((box) => box.checked).length;
  document.querySelectorAll("#tools button").forEach((button) => (button.disabled = !count));
  const note = document.getElementById("selected");
  if (note) note.textContent = count ? `${count} selected:` : "Select photos; Shift selects a range.";
}
boxes.forEach((box, place) =>
  box.addEventListener("click", (event) => {
    const range = event.shiftKey && last !== null ? boxes.slice(Math.min(last, place), Math.max(last, place) + 1) : [];
    range.forEach((other) => (other.checked = box.checked));
    last = place;
    showSelection();
  }),
);
showSelection();
