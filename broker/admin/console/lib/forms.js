// Fields, buttons, and the dialogs that ask before a change.

import { reload } from "./address.js";
import { fill, h, newId } from "./dom.js";
import { failure, later, row, stack, toast } from "./layout.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./dom.js").Attributes} Attributes */

/** @param {string | undefined} value @param {Attributes} attributes */
export const input = (value = "", attributes = {}) =>
  h("input", { value, autocomplete: "off", spellcheck: "false", ...attributes });

/** @param {string | undefined} value @param {Attributes} attributes */
export const textArea = (value = "", attributes = {}) =>
  Object.assign(h("textarea", { class: "code", rows: 3, spellcheck: "false", ...attributes }), {
    value,
  });

/** @param {Record<string, string>} names @param {string} [chosen] */
export const select = (names, chosen) =>
  h(
    "select",
    {},
    Object.entries(names).map(([value, name]) =>
      h("option", { value, selected: value === chosen }, name),
    ),
  );

/** @param {string} label @param {HTMLElement} control @param {{hint?: Child, wide?: boolean}} options */
export function field(label, control, { hint, wide } = {}) {
  control.id = newId();
  const note = hint ? h("small", { class: "faint", id: newId() }, hint) : undefined;
  if (note) control.setAttribute("aria-describedby", note.id);
  const name = h("label", { for: control.id }, label);
  return h("div", { class: wide ? "field wide" : "field" }, name, control, note);
}

/** @param {string} label @param {HTMLInputElement} box */
export const labelled = (label, box) => h("label", { class: "row" }, box, label);

/** @param {boolean} checked */
export const checkbox = (checked = false) => h("input", { type: "checkbox", checked });

/** @typedef {"" | "primary" | "danger"} Look */

/** @param {string} label @param {() => unknown} click @param {Look} look */
export const button = (label, click, look = "") =>
  h("button", { type: "button", class: look, click }, label);

/** @param {string} label @param {Look} look */
export const submit = (label, look = "primary") =>
  h("button", { type: "submit", class: look }, label);

/** Runs one `act` at a time, and shows its failure. @param {() => unknown} act @param {Child[]} children */
export function form(act, ...children) {
  const fault = h("div");
  const element = h("form", { class: "stack" }, children, fault);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(fault);
    try {
      await act();
    } catch (error) {
      fill(fault, failure(error));
    }
    element.ariaBusy = null;
  });
  return element;
}

/**
 * Asks in a dialog. `act` returns a sentence on what it has done, or nothing to keep the dialog open.
 * `stakes` loads the figures that the answer depends on, as those of the page may be hours old.
 * @param {{title: string, verb: string, look?: Look, body: Child, next?: () => void,
 *   stakes?: () => Promise<Child>, act: () => Promise<string | undefined>}} question
 */
export function ask({ title, verb, look = "primary", stakes, body, act, next = reload }) {
  const heading = h("h2", { id: newId() }, title);
  const dialog = h("dialog", { "aria-labelledby": heading.id });
  dialog.addEventListener("close", () => dialog.remove());
  const finish = async () => {
    const done = await act();
    if (done === undefined) return;
    dialog.close();
    toast(done);
    next();
  };
  const agree = Object.assign(submit(verb, look), { disabled: Boolean(stakes) });
  const atStake = stakes && later(() => stakes().finally(() => agree.removeAttribute("disabled")));
  // Cancel comes first, so that it has the focus in a dialog without fields.
  const buttons = row(
    button("Cancel", () => dialog.close()),
    agree,
  );
  document.body.append(fill(dialog, form(finish, heading, stack(atStake, body), buttons)));
  dialog.showModal();
}

/**
 * A button that asks before it does what cannot be undone, and says what is lost.
 * @param {{verb: string, what: string, stakes?: () => Promise<Child>, loss: Child, done: string,
 *   act: () => Promise<unknown>, next?: () => void, typed?: string}} step
 *   With `typed`, the person must type that name.
 */
export function destructive({ verb, what, stakes, loss, act, done, next, typed }) {
  const open = () => {
    const name = input();
    const body = [h("p", {}, loss), typed && field(`Type ${typed} to confirm`, name)];
    const confirmed = async () => {
      if (typed && name.value !== typed) throw new Error("That is not the name.");
      await act();
      return done;
    };
    ask({ title: `${verb} ${what}?`, verb, look: "danger", stakes, body, act: confirmed, next });
  };
  return h(
    "button",
    { type: "button", class: "danger", "aria-label": `${verb} ${what}`, click: open },
    verb,
  );
}

/**
 * Returns a function that runs `load` once typing has paused, and aborts the run before it.
 * @param {AbortSignal} signal @param {(signal: AbortSignal) => unknown} load
 */
export function debounced(signal, load) {
  let latest = new AbortController();
  return (delayMs = 200) => {
    latest.abort();
    latest = new AbortController();
    const own = AbortSignal.any([signal, latest.signal]);
    setTimeout(() => own.aborted || load(own), delayMs);
  };
}
