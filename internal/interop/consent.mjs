// Signs in and allows the authorization request whose URL is the argument.
import { openBrowser, press, signIn } from "./browser.mjs";

const { browser, page } = await openBrowser();
await signIn(page, process.argv[2]);
await press(page, "Allow");
await page.waitForURL(/\/callback\?/);
await browser.close();
