// A person at a headless Chromium, for the sign-in tests.
import { chromium } from "playwright-core";

const { CHROMIUM, EMAIL, PASSWORD } = process.env;

// Returns a page, and the script and content security errors that it meets.
export async function openBrowser() {
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"] });
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  const errors = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  return { browser, page, errors };
}

export const press = (page, name) => page.getByRole("button", { name }).click();

export async function signIn(page, url) {
  await page.goto(url);
  await page.getByLabel("Email").fill(EMAIL);
  await page.getByLabel("Password").fill(PASSWORD);
  await press(page, "Sign in");
}
