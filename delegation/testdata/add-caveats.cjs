// Usage: node add-caveats.cjs TOKEN CAVEAT...
const { MacaroonsBuilder } = require("macaroons.js");

const [token, ...caveats] = process.argv.slice(2);
const builder = MacaroonsBuilder.modify(MacaroonsBuilder.deserialize(token));
for (const caveat of caveats) builder.add_first_party_caveat(caveat);
process.stdout.write(builder.getMacaroon().serialize());
