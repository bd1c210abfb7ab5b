// A scripted Chat Completions server.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** Listens on a free loopback port until the test ends, and gives the origin. */
export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections?.();
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/** A part of a reply that holds back the rest until `open()`. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}

export const call = (name, args) => ({ name, args });
export const think = (reasoning) => ({ reasoning });

/**
 * `script(...replies)` lines up replies, one for each request. A reply is a list of parts: text, `think`, `call` or
 * `gate`. A test whose requests come in no fixed order sets `choose` instead.
 */
export async function startModel(t) {
  const replies = [];
  const model = {
    requests: [],
    script: (...more) => replies.push(...more),
    choose: () => replies.shift(),
  };
  let calls = 0;
  const server = createServer(async (request, response) => {
    // troupe asks for /models to learn whether a silent server is alive.
    if (request.method === "GET") return response.end('{"data":[]}');
    const body = await json(request);
    model.requests.push(body);
    const parts = model.choose(body, request.headers["x-troupe-purpose"]);
    if (!parts)
      return response.writeHead(400).end('{"error":{"message":"the script has run out"}}');
    response.writeHead(200, { "content-type": "text/event-stream" });
    const send = (delta, finish_reason = null, usage) =>
      response.write(
        `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }], usage })}\n\n`,
      );
    send({ role: "assistant" });
    let index = 0;
    for (const part of parts) {
      if (part instanceof Promise) await part;
      else if (typeof part === "string") send({ content: part });
      else if (part.reasoning) send({ reasoning_content: part.reasoning });
      else {
        const called = { name: part.name, arguments: JSON.stringify(part.args) };
        send({
          tool_calls: [
            { index: index++, id: `call_${++calls}`, type: "function", function: called },
          ],
        });
      }
    }
    const usage = {
      prompt_tokens: 1200,
      completion_tokens: 34,
      prompt_tokens_details: { cached_tokens: 600 },
    };
    send({}, index ? "tool_calls" : "stop", usage);
    response.end("data: [DONE]\n\n");
  });
  model.url = `${await listen(t, server)}/v1`;
  return model;
}

/** The text of a request's messages from one role. */
export const said = (request, role) =>
  request.messages
    .filter((message) => message.role === role)
    .map(({ content }) =>
      Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : content,
    )
    .join("\n");
