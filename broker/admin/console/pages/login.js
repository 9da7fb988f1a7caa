// Logging in and out.

import { address, currentPage } from "../lib/address.js";
import { hasProof, keepProof, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, field, form, input, submit } from "../lib/forms.js";
import { notice, page } from "../lib/layout.js";

/** @typedef {{principal: string | null, loggedIn: boolean, offersLogin: boolean, hasEnded: boolean}} Session */

/** @returns {Promise<Session>} */
export async function describeSession() {
  const session = await post("session/describe", {});
  const hasEnded = !session.principal && hasProof();
  if (hasEnded) keepProof(undefined);
  return { ...session, hasEnded };
}

async function logOut() {
  // The session is of no use without its proof, even if the broker cannot be told.
  await post("session/end", {}).finally(() => keepProof(undefined));
  location.assign(address(""));
}

/** @param {Session} session */
export function account({ principal, loggedIn, offersLogin }) {
  if (!principal || !(loggedIn || offersLogin)) return undefined;
  const change = loggedIn
    ? button("Log out", logOut)
    : h("a", { href: address("login") }, "Log in");
  return [h("span", {}, principal), change];
}

/** Where to go once logged in. */
const destination = () =>
  currentPage() === "login" ? address("") : location.pathname + location.search;

/** @param {Session} session @param {import("../lib/address.js").Visit} _visit */
export async function login(session, _visit) {
  const user = input("", { autocomplete: "username", required: true, autofocus: true });
  const password = input("", {
    type: "password",
    autocomplete: "current-password",
    required: true,
  });
  const logIn = async () => {
    keepProof(
      (await post("session/password", { user: user.value, password: password.value })).proof,
    );
    location.replace(destination());
  };
  return h(
    "div",
    { class: "card narrow" },
    page(
      "Log in",
      [],
      session.hasEnded && notice("Your session has ended.", "warn"),
      form(logIn, field("User", user), field("Password", password), submit("Log in")),
    ),
  );
}
