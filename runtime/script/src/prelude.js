// All that a script has beyond the language. The file's value is the function that sets it up.

/**
 * @typedef {object} Settled The result of one call.
 * @property {number} number
 * @property {number} timeMs
 * @property {boolean} isError
 * @property {string} status
 * @property {string} text
 * @property {number} [exitCode]
 * @property {string[]} notes
 */

/**
 * @typedef {object} OpenCall
 * @property {boolean} isSleep
 * @property {(result: Settled) => void} settle
 */

(function setUp(
  /** @type {(line: string) => void} Writes a line to troupe. */ send,
  /** @type {() => number} */ random,
  /** @type {number} In milliseconds. */ now,
) {
  "use strict";
  const { parse, stringify } = JSON;
  /** @type {Map<number, OpenCall>} */
  const open = new Map();
  let calls = 0;
  let openWork = 0;
  /** @type {Map<unknown, unknown>} */
  const unhandled = new Map();
  /** @type {{ json?: string } | { error: unknown } | undefined} */
  let ending;

  /** @type {(key: string, value: unknown) => unknown} What JSON would lose or refuse. */
  function asData(_, value) {
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "bigint" || value instanceof Error) return String(value);
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    if (value instanceof Promise) throw new TypeError("a promise was used as a value; await it");
    return value;
  }

  /** @param {unknown} value */
  function show(value) {
    if (typeof value !== "object" || value instanceof Error) return String(value);
    return stringify(value, asData);
  }

  /**
   * @param {string} text
   * @param {boolean} phase
   */
  function print(text, phase) {
    send(stringify({ print: { text: text.toWellFormed(), phase } }));
  }

  /**
   * @param {"tool" | "agent" | "sleep"} kind
   * @param {string} name
   * @param {unknown} parameters
   * @returns {Promise<Settled>}
   */
  function call(kind, name, parameters) {
    // Made here, it knows the script's line.
    const error = new Error();
    send(stringify({ call: { kind, name, arguments: stringify(parameters, asData) ?? "" } }));
    const isSleep = kind === "sleep";
    if (!isSleep) openWork += 1;
    return new Promise((resolve, reject) => {
      /** @param {Settled} result */
      function settle(result) {
        if (!result.isError) return resolve(result);
        const message = `${name}: ${result.text}`;
        reject(Object.assign(error, { message, status: result.status }));
      }
      open.set(calls++, { isSleep, settle });
    });
  }

  class Result {
    /** @param {Settled} result */
    constructor({ text, exitCode, notes }) {
      this.text = text;
      this.exitCode = exitCode;
      this.notes = notes.length > 0 ? notes : undefined;
    }

    get lines() {
      return this.text === "" ? [] : this.text.replace(/\r?\n$/, "").split(/\r?\n/);
    }

    toString() {
      return this.text;
    }
  }

  /** @type {ProxyHandler<object>} */
  const anyTool = {
    get(_, name) {
      if (typeof name !== "string" || name === "then" || name === "toJSON") return undefined;
      return async (parameters = {}) => new Result(await call("tool", name, parameters));
    },
  };

  /**
   * @param {string} prompt
   * @param {{ schema?: unknown }} options
   */
  async function agent(prompt, options = {}) {
    const { text } = await call("agent", "agent", { prompt, ...options });
    return options.schema ? parse(text) : text;
  }

  async function sleep(ms = 0) {
    await call("sleep", "sleep", { ms: Math.max(0, Math.round(ms) || 0) });
  }

  /** @type {(act: (...values: unknown[]) => void, ms?: number, ...values: unknown[]) => object} */
  function setTimeout(act, ms, ...values) {
    const timer = { isCleared: false };
    sleep(ms).then(() => timer.isCleared || act(...values));
    return timer;
  }

  /** @param {{ isCleared: boolean }} [timer] */
  function clearTimeout(timer) {
    if (timer) timer.isCleared = true;
  }

  // The clock shows when the last result came. Reading it moves it a little, so that a loop which waits on it ends.
  Date.now = () => Math.floor((now += 0.001));
  const SameDate = new Proxy(Date, {
    apply: (Real) => new Real(Real.now()).toString(),
    construct: (Real, parts, target) =>
      Reflect.construct(Real, parts.length > 0 ? parts : [Real.now()], target),
  });
  Date.prototype.constructor = SameDate;
  Math.random = random;

  /** @param {unknown[]} values */
  const log = (...values) => print(values.map(show).join(" "), false);
  Object.assign(globalThis, {
    tools: new Proxy({}, anyTool),
    agent,
    phase: (/** @type {unknown} */ name) => print(show(name), true),
    console: { log, info: log, warn: log, error: log, debug: log },
    sleep,
    setTimeout,
    clearTimeout,
    Date: SameDate,
  });

  return {
    /**
     * @param {() => Promise<unknown>} body
     * @param {string} args As JSON.
     */
    async start(body, args) {
      try {
        Object.assign(globalThis, { args: parse(args) });
        ending = { json: stringify(await body(), asData) };
      } catch (error) {
        ending = { error };
      }
    },

    /** @param {string} line */
    receive(line) {
      /** @type {Settled} */
      const result = parse(line);
      const waiting = open.get(result.number);
      if (!waiting) return;
      open.delete(result.number);
      if (!waiting.isSleep) openWork -= 1;
      now = Math.max(now, result.timeMs);
      waiting.settle(result);
    },

    /** @type {(promise: unknown, reason: unknown, isHandled: boolean) => void} */
    noteRejection(promise, reason, isHandled) {
      if (isHandled) unhandled.delete(promise);
      else unhandled.set(promise, reason);
    },

    /** Says how far the script has come, once it can do no more. Throws what it failed with. */
    conclude() {
      if (ending && "error" in ending) throw ending.error;
      // A call that it did not await is still carried out.
      if (ending ? openWork > 0 : open.size > 0) return send('"waiting"');
      for (const reason of unhandled.values()) throw reason;
      if (!ending) throw new Error("it waits for a promise that nothing will settle");
      send(stringify({ returned: ending.json ?? null }));
    },
  };
});
