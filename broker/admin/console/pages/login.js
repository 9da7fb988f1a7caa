// Logging in and out.

import { address, currentPage } from "../lib/address.js";
import { hasProof, keepProof, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, field, form, input, submit } from "../lib/forms.js";
import { failure, notice, page } from "../lib/layout.js";

/** @typedef {{principal: string | null, loggedIn: boolean, offersLogin: boolean,
 *   hasProvider: boolean, hasEnded: boolean}} Session */

/** What this tab keeps while it is away at the provider. */
const BEGUN = "tidegate-login";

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

async function leaveForProvider() {
  const { url, state, verifier } = await post("session/authorize", {});
  sessionStorage.setItem(BEGUN, JSON.stringify({ state, verifier, next: destination() }));
  location.assign(url);
}

/** @param {import("../lib/address.js").Query} answer */
async function returnFromProvider({ state, code, error }) {
  const begun = JSON.parse(sessionStorage.getItem(BEGUN) ?? "{}");
  sessionStorage.removeItem(BEGUN);
  history.replaceState(null, "", address("login"));
  // Otherwise a link could log its reader in as someone else.
  if (state !== begun.state) throw new Error("This login was not begun in this tab. Try again.");
  if (!code) throw new Error(`The provider has refused the login: ${error}`);
  keepProof((await post("session/redeem", { code, verifier: begun.verifier })).proof);
  location.replace(begun.next);
}

/** @param {Session} session @param {import("../lib/address.js").Visit} visit */
export async function login(session, { query }) {
  const fault = query.state && (await returnFromProvider(query).catch(failure));
  if (query.state && !fault) return page("Logging in…", []);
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
      fault || undefined,
      session.hasProvider && form(leaveForProvider, submit("Log in with single sign-on")),
      form(
        logIn,
        field("User", user),
        field("Password", password),
        submit("Log in", session.hasProvider ? "" : "primary"),
      ),
    ),
  );
}
