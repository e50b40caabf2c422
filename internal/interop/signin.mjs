// Goes from the gateway's bare URL to a revocation, as an official TypeScript client and its user,
// and exits with an error unless all is well. Arguments: the client, and the two MCP endpoints' URLs.
// With SCREENSHOTS set to a directory, it saves pictures of the consent page there.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { openBrowser, press, signIn } from "./browser.mjs";

const [kind, gateway, controlPlane] = process.argv.slice(2);
const load = (name) => import(`@modelcontextprotocol/sdk/client/${name}.js`);
const { Client, StreamableHTTPClientTransport, UnauthorizedError } =
  kind === "1.x" ? { ...(await load("index")), ...(await load("streamableHttp")), ...(await load("auth")) } : await import("@modelcontextprotocol/client");

// As native apps do, it registers a loopback URI with no port, and listens on whichever it gets.
const listener = createServer((_, response) => response.end("Signed in.")).listen(0, "127.0.0.1");
await once(listener, "listening");
const name = "Editor <b>7</b>";

// An app holds what the SDK's OAuth client stores.
class App {
  saved = {};
  redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
  clientMetadata = { client_name: name, redirect_uris: ["http://127.0.0.1/callback"], token_endpoint_auth_method: "none" };
  state = () => "the state";
  clientInformation = () => this.saved.client;
  saveClientInformation = (client) => void (this.saved.client = client);
  tokens = () => this.saved.tokens;
  saveTokens = (tokens) => void (this.saved.tokens = tokens);
  codeVerifier = () => this.saved.verifier;
  saveCodeVerifier = (verifier) => void (this.saved.verifier = verifier);
  discoveryState = () => this.saved.discovery;
  saveDiscoveryState = (discovery) => void (this.saved.discovery = discovery);
  invalidateCredentials = (scope) => void delete this.saved[scope];
  redirectToAuthorization = (url) => void (this.authorizationUrl = url.href);

  constructor(url) {
    this.url = new URL(url);
  }

  async connect() {
    this.transport = new StreamableHTTPClientTransport(this.url, { authProvider: this });
    this.client = new Client({ name: "interop", version: "1" }, kind === "1.x" ? {} : { versionNegotiation: { mode: "auto" } });
    await this.client.connect(this.transport);
  }

  async allow() {
    await press(page, "Allow");
    await page.waitForURL(`${this.redirectUrl}?*`);
    const answer = new URL(page.url()).searchParams;
    assert.equal(answer.get("state"), "the state");
    await this.transport.finishAuth(answer.get("code"), answer.get("iss"));
    await this.connect();
  }

  call = async (name, args = {}) => (await this.client.callTool({ name, arguments: args })).content[0].text;
  tools = async () => (await this.client.listTools()).tools.map((tool) => tool.name).filter((name) => name.startsWith("crm__"));
}

const { browser, page, errors } = await openBrowser();
const consoleUrl = new URL("/console/", controlPlane).href;
const follow = (name) => page.getByRole("link", { name }).first().click();

async function photograph(what) {
  if (!process.env.SCREENSHOTS) return;
  for (const [width, colorScheme] of [[390, "dark"], [1100, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${what}-${colorScheme}.png`, fullPage: true });
  }
}

// Registration, sign-in, and consent with a server that is connected on the way.
const app = new App(gateway);
await assert.rejects(app.connect(), UnauthorizedError);
await signIn(page, app.authorizationUrl);
await page.getByRole("heading", { name }).waitFor();
await photograph("consent-empty");
await press(page, "Connect crm");
await page.getByLabel(/^crm/).selectOption("reads");
await page.getByText("Choose one by one").click();
await page.getByLabel("mcp:crm:erase").selectOption("off");
await page.getByLabel("How long").selectOption("7d");
await photograph("consent");
await app.allow();
assert.deepEqual((await app.tools()).sort(), ["crm__find", "crm__refund"]);
assert.equal(await app.call("crm__find", { who: "Ada" }), '{"who":"Ada"}');

// A refresh, which the SDK makes when its access token is refused.
const first = app.tokens();
app.saveTokens({ ...first, access_token: "lost" });
assert.equal(await app.call("crm__find"), "{}");
assert.notEqual(app.tokens().refresh_token, first.refresh_token);

// An approval in the inbox.
assert.match(await app.call("crm__refund", { amount: 25 }), /Approval required/);
await page.goto(`${consoleUrl}approvals`);
await follow("mcp/crm/refund");
await press(page, "Approve");
await page.getByRole("status").waitFor();
assert.equal(await app.call("crm__refund", { amount: 25 }), '{"amount":25}');

// A revision, with the client still signed in.
await page.goto(`${consoleUrl}agents`);
await follow(name);
await follow("Change access");
await page.getByLabel(/^crm/).waitFor();
await photograph("revise");
await page.getByLabel(/^crm/).selectOption("run");
await press(page, "Save");
await page.getByRole("status").waitFor();
assert.equal(await app.call("crm__refund", { amount: 26 }), '{"amount":26}');

// A revocation: the call and the refresh are refused, and the SDK asks its user to sign in again.
await page.goto(`${consoleUrl}delegations`);
await press(page, "Revoke");
await page.getByRole("status").waitFor();
app.authorizationUrl = undefined;
await assert.rejects(app.call("crm__find"), UnauthorizedError);
await page.goto(app.authorizationUrl);
await app.allow();
assert.equal((await app.tools()).length, 3);

// The control plane's own endpoint.
const reader = new App(controlPlane);
await assert.rejects(reader.connect(), UnauthorizedError);
await page.goto(reader.authorizationUrl);
await photograph("consent-reader");
await reader.allow();
assert.match(await reader.call("list_audit_events"), /delegation_revoked/);

assert.deepEqual(errors, []);
await Promise.all([app.client.close(), reader.client.close(), browser.close()]);
listener.close();
