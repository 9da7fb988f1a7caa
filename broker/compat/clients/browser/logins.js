// Logging in by password and through the provider. Both people may read only the view `mine`.

const { assert, cli, test } = require("./harness.js");

const asRoot = (line, input) => cli(`${line} --user root --password secret`, input);

test(async (visitor) => {
  const { page } = visitor;
  await visitor.open("/console/topics");
  await visitor.field("User").fill("ann");
  await visitor.field("Password").fill("wrong");
  await visitor.press("Log in");
  await visitor.sees("Invalid username or password");
  await visitor.check("login");
  await visitor.field("Password").fill("secret");
  await visitor.press("Log in");
  assert.deepEqual(await visitor.rows("Topics", 1), [["mineview", "1", "–", "–", "–", "", "", ""]]);
  await visitor.follow("mine");
  await visitor.settled();
  assert.doesNotMatch(await page.locator("main").innerText(), /orders|acme/);
  await visitor.open("/console/topic?name=orders");
  await visitor.sees("You lack the right");

  asRoot("user set ann", "another\n");
  await visitor.follow("Topics");
  await visitor.sees("Your session has ended.");

  await visitor.open("/console/login?code=made-up&state=made-up");
  await visitor.sees("This login was not begun in this tab.");
  await visitor.open("/console/topic?name=mine");
  await visitor.press("Log in with single sign-on");
  await page.locator("[name=login]").fill("acme");
  await page.locator("[name=password]").fill("any");
  await page.getByRole("button", { name: "Sign-in" }).click();
  await page.getByRole("button", { name: "Continue" }).click();
  assert.deepEqual((await visitor.rows("Records", 1))[0][4], '{"tenant":"acme"}');
  await visitor.sees("User:acme");

  // The session outlives its first token.
  await page.waitForTimeout(Number(process.argv[2]));
  await page.reload();
  await visitor.rows("Records", 1);
  await visitor.press("Log out");
  await visitor.sees("Log in with single sign-on");
});
