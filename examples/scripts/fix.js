// Gives a failing check to one fresh agent after another, until it passes. Only work that passes lands.
//
//   troupe script run fix.js "cargo test" 5

const [check, most = "5"] = args;
if (!check) throw new Error("give the command that is to pass, and perhaps the most rounds");

const first = await tools.shell({ command: check });
if (first.exitCode === 0) return { rounds: 0 };

let prompt = `\`${check}\` fails. Find the cause and fix it.\n\n${first.text.slice(-6000)}`;
for (let round = 1; round <= Number(most); round++) {
  phase(`Round ${round}`);
  try {
    return { rounds: round, summary: await agent(prompt, { check, attempts: 2 }) };
  } catch (error) {
    if (round === 1) prompt += "\n\nEarlier agents failed as follows. Take another way.";
    prompt += `\n\n${error.message.slice(-1500)}`;
  }
}
throw new Error(`\`${check}\` still fails after ${most} rounds`);
