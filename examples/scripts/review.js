// Reviews the changes to tracked files from several sides, and has a fresh agent try to refute each finding.
//
//   troupe script run review.js main

const SIDES = ["wrong results and edge cases", "security", "error handling and lost data"];
const FINDINGS = {
  type: "object",
  required: ["findings"],
  properties: {
    findings: {
      type: "array",
      items: {
        type: "object",
        required: ["file", "line", "fault"],
        properties: {
          file: { type: "string" },
          line: { type: "integer" },
          fault: { type: "string" },
        },
      },
    },
  },
};
const VERDICT = {
  type: "object",
  required: ["isReal", "reason"],
  properties: { isReal: { type: "boolean" }, reason: { type: "string" } },
};

const [base = "HEAD"] = args;
const quoted = `'${base.replaceAll("'", "'\\''")}'`;
const command = `git diff --no-color --merge-base --end-of-options ${quoted}`;
const diff = await tools.shell({ command, read_only: true });
if (diff.exitCode !== 0) throw new Error(diff.text);
if (!diff.text) return { findings: [], failures: [] };

const failures = [];
/** @type {(prompt: string, schema: object) => Promise<any>} One agent's failure must not cost the others' work. */
const ask = (prompt, schema) =>
  agent(`${prompt}\n\n${diff.text}`, { mode: "research", schema }).catch((error) => {
    failures.push(error.message);
  });

phase("Review");
const reviews = await Promise.all(
  SIDES.map((side) => ask(`Review this diff for ${side}. List only real faults.`, FINDINGS)),
);
const byLine = Map.groupBy(
  reviews.flatMap((review) => review?.findings ?? []),
  ({ file, line }) => `${file}:${line}`,
);

phase(`Verify ${byLine.size} findings`);
const verified = await Promise.all(
  [...byLine].map(async ([place, same]) => {
    const fault = [...new Set(same.map((finding) => finding.fault))].join(" / ");
    const claim = `A reviewer says of ${place}: ${fault}`;
    const verdict = await ask(`${claim}\nTry to refute that, from the code.`, VERDICT);
    if (verdict?.isReal === false) return [];
    return [{ ...same[0], fault, evidence: verdict?.reason ?? "It could not be verified." }];
  }),
);
return { findings: verified.flat(), failures };
