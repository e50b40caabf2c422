// A real OpenID provider on loopback. It prints its issuer, then reads the client's base URL from
// standard input and prints "ready". Each further line names an account that has left, and is
// answered with "gone".
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { once } from "node:events";

console.info = console.error; // its notices must stay off standard output
const { default: Provider } = await import("oidc-provider");

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
console.log(issuer);

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const base = (await lines.next()).value;
const left = new Set();
const provider = new Provider(issuer, {
  clients: [{
    client_id: "deeplinq",
    client_secret: "a secret+/:%",
    grant_types: ["authorization_code", "refresh_token"],
    redirect_uris: [`${base}/api/v1/auth/sso/corp/callback`],
    post_logout_redirect_uris: [`${base}/bye`],
  }],
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  findAccount: (_, sub) => left.has(sub) ? undefined : {
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@acme.com`, email_verified: true, name: "Sarah Chen", groups: ["admins"] }),
  },
});
server.on("request", provider.callback());
console.log("ready");

for await (const sub of lines) {
  left.add(sub);
  console.log("gone");
}
process.exit();
