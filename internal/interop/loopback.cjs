// Preloaded into servers that would listen on every interface. It keeps them on 127.0.0.1, and
// prints the address, so that a test can ask for port 0.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (first, ...rest) {
  const port = typeof first === "object" ? first.port : typeof first === "function" ? 0 : first;
  const callback = [first, ...rest].find((arg) => typeof arg === "function");
  this.once("listening", () => console.log(`127.0.0.1:${this.address().port}`));
  return listen.call(this, { host: "127.0.0.1", port: Number(port ?? 0) }, callback);
};
