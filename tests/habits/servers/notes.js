// An MCP server on the official TypeScript SDK, over streamable HTTP. It prints its URL.

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { z } from "zod";

const text = (text) => ({ type: "text", text });

function notes() {
  const server = new McpServer({ name: "notes", version: "1" }, { instructions: "NOTES-ADVICE" });
  server.registerTool("echo", { inputSchema: { text: z.string() } }, (input) => ({
    content: [text(`echo ${input.text}`)],
  }));
  server.registerTool("weather", { outputSchema: { degrees: z.number() } }, () => ({
    content: [text("It is mild.")],
    structuredContent: { degrees: 17 },
  }));
  server.registerResource("today", "notes://today", {}, (uri) => ({
    contents: [{ uri: uri.href, text: "今天的笔记" }],
  }));
  server.registerPrompt("triage", { argsSchema: { issue: z.string() } }, ({ issue }) => ({
    messages: [{ role: "user", content: text(`Triage ${issue}`) }],
  }));
  return server;
}

const sessions = new Map();
const http = createServer(async (request, response) => {
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await notes().connect(transport);
  }
  await transport.handleRequest(request, response);
});
http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
