// Has an agent change each file that holds a pattern. Each file's change lands by itself, if it passes the check.
//
//   troupe script run migrate.js "*.py" "os\.path" "Use pathlib in place of os.path." "python3 -m pytest -q"

const [include, pattern, instruction, check] = args;
if (!instruction) throw new Error("give a glob, a pattern, an instruction, and perhaps a check");

const find = async () => (await tools.grep({ pattern, include, files_only: true })).lines;

const files = await find();
phase(`Migrate ${files.length} files`);
const outcomes = await Promise.allSettled(
  files.map((file) => agent(`${instruction}\nChange only ${file}.`, { check })),
);

// An agent's word is not enough.
const unchanged = new Set(await find());
const migrated = [];
const left = [];
for (const [place, file] of files.entries()) {
  const outcome = outcomes[place];
  if (outcome.status === "rejected") left.push({ file, why: outcome.reason.message });
  else if (unchanged.has(file)) left.push({ file, why: `It still matches. ${outcome.value}` });
  else migrated.push(file);
}
return { migrated, left };
