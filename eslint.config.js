import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    files: ["frontends/server/templates/*.js"],
    languageOptions: { globals: globals.browser },
  },
  // The tests run in Node, and hand some functions to the page.
  {
    files: ["tests/web/**", "tests/habits/servers/*.js"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
