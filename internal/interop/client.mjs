// Uses the gateway with an official TypeScript client, and exits with an error unless all is well.
// Arguments: the client, the gateway's URL, a token and the name of a scenario below.
import assert from "node:assert/strict";

const [kind, url, token, scenario] = process.argv.slice(2);
const modern = kind === "2.x-modern";
const { Client, StreamableHTTPClientTransport } =
  kind === "1.x"
    ? { ...(await import("@modelcontextprotocol/sdk/client/index.js")), ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")) }
    : await import("@modelcontextprotocol/client");

const client = new Client(
  { name: "interop", version: "1" },
  modern ? { versionNegotiation: { mode: "auto" }, capabilities: { elicitation: { form: {} } } } : {},
);
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });
const errors = [];
client.onerror = (error) => errors.push(error);

// 1.x takes a result schema before the options.
const call = (name, args = {}, options) => client.callTool({ name, arguments: args }, ...(kind === "1.x" ? [undefined] : []), options);
const text = (result) => result.content[0].text;

const scenarios = {
  // server-everything, registered as "all", is the only server.
  async everything() {
    const { tools } = await client.listTools();
    assert.deepEqual(tools.find((tool) => tool.name === "all__echo").inputSchema.required, ["message"]);
    for (const { name } of tools) assert.match(name, /^all__[\w-]+$/);

    assert.equal(text(await call("all__echo", { message: 'héllo "👋"\n' })), 'Echo: héllo "👋"\n');
    assert.equal(text(await call("all__echo", { message: "ada@example.com" })), "Echo: [EMAIL REDACTED]");
    assert.equal((await call("all__get-sum", { a: "one", b: 2 })).isError, true);
    await assert.rejects(call("all__missing"), { code: -32602 });

    const { MCP_TINY_IMAGE } = await import("@modelcontextprotocol/server-everything/dist/tools/get-tiny-image.js");
    assert.deepEqual((await call("all__get-tiny-image")).content[1], { type: "image", mimeType: "image/png", data: MCP_TINY_IMAGE });

    // The client checks this against the listed output schema.
    const weather = await call("all__get-structured-content", { location: "Chicago" });
    assert.deepEqual(weather.structuredContent, JSON.parse(text(weather)));

    const steps = [];
    const slow = await call("all__trigger-long-running-operation", { duration: 0.15, steps: 3 }, { onprogress: (p) => steps.push(`${p.progress}/${p.total}`) });
    assert.match(text(slow), /completed/);
    assert.deepEqual(steps, ["1/3", "2/3", "3/3"]);

    await readResources("all", "demo://");

    const { prompts } = await client.listPrompts();
    assert.ok(prompts.some((prompt) => prompt.name === "all__args-prompt"));
    const prompt = await client.getPrompt({ name: "all__args-prompt", arguments: { city: "Oslo" } });
    assert.match(prompt.messages[0].content.text, /Oslo/);
    const { completion } = await client.complete({ ref: { type: "ref/prompt", name: "all__completable-prompt" }, argument: { name: "department", value: "Eng" } });
    assert.deepEqual(completion.values, ["Engineering"]);
  },

  // Two copies of server-everything offer the same URIs.
  async twins() {
    await readResources("all", "mcp-all+demo://");
    await readResources("the_twin", "mcp-the.twin+demo://");
    await assert.rejects(client.readResource({ uri: "demo://resource/dynamic/text/1" }), { code: -32602 });
  },

  // The Go SDK's fixture, registered as "fixture", asks the user a question.
  async question() {
    await client.listTools();
    const ask = () => call("fixture__test_input_required_result_elicitation");
    if (!modern) return assert.match(text(await ask()), /needs a client that speaks MCP 2026-07-28/);
    client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
    assert.match(text(await ask()), /Ada/);
  },
};

// Reads what is listed, what a template gives and what a tool links to, all under one prefix.
async function readResources(slug, prefix) {
  const listed = (await client.listResources()).resources.find(({ uri }) => uri.startsWith(prefix));
  const { uriTemplate } = (await client.listResourceTemplates()).resourceTemplates.find(({ uriTemplate }) => uriTemplate.startsWith(prefix));
  const link = (await call(`${slug}__get-resource-links`, { count: 1 })).content.find(({ type }) => type === "resource_link");
  for (const uri of [listed.uri, uriTemplate.replace("{resourceId}", "7"), link.uri]) {
    assert.ok(URL.canParse(uri) && uri.startsWith(prefix), uri);
    const [content] = (await client.readResource({ uri })).contents;
    assert.equal(content.uri, uri);
    assert.ok(content.text ?? content.blob);
  }
  const { completion } = await client.complete({ ref: { type: "ref/resource", uri: uriTemplate }, argument: { name: "resourceId", value: "7" } });
  assert.deepEqual(completion.values, ["7"]);
}

await client.connect(transport);
assert.equal(transport.protocolVersion, modern ? "2026-07-28" : "2025-11-25");
await scenarios[scenario]();
assert.deepEqual(errors, []);
await client.close();
