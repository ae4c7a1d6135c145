// Writes a wide and a narrow picture of each page into the folder given: npm run screenshot -- DIR
import { join } from "node:path";
import { startBrowser, startDemo } from "./harness.js";

const folder = process.argv[2] ?? ".";
const wide = { width: 1360, height: 860 }, narrow = { width: 390, height: 800 };
const demo = await startDemo();
try {
  const browser = await startBrowser();
  const page = await browser.newPage({ viewport: wide, colorScheme: "dark" });
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  async function shoot(name) {
    for (const [suffix, size] of [["", wide], ["-narrow", narrow]]) {
      await page.setViewportSize(size);
      await page.waitForTimeout(200); // the charts follow
      await page.screenshot({ path: join(folder, `${name}${suffix}.png`), fullPage: true });
    }
    await page.setViewportSize(wide);
  }

  await page.goto(demo.link);
  await page.waitForTimeout(57_500); // the charts span a minute
  await shoot("console");

  await page.getByRole("link", { name: "sim-many-markets" }).first().click();
  await page.getByText("Latest refusals").waitFor();
  await shoot("account");

  await page.emulateMedia({ colorScheme: "light" });
  await press("Set tier");
  await page.getByRole("link", { name: "Accounts" }).click();
  await page.getByText("Tier overrides").waitFor();
  await shoot("accounts");

  await page.getByRole("link", { name: "Playground" }).click();
  await press("Mint a token and connect");
  await press("Subscribe");
  await page.locator(".event").nth(3).waitFor();
  await press("Flood");
  await page.getByText("closed 1008").waitFor();
  await shoot("playground");

  await press("Sign out");
  await page.getByLabel("Admin secret").waitFor();
  await shoot("sign-in");
  await browser.close();
} finally {
  await demo.stop();
}
