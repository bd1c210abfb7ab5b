// Sets a page up. All HTML that the scripts insert was rendered, and escaped, by the server.

import { setUpChat } from "./chat.js";
import { setUpComments } from "./comments.js";
import { setUpComposer } from "./composer.js";
import { setUpForms } from "./forms.js";
import { setUpInbox } from "./inbox.js";
import { goLive } from "./live.js";
import { byId, setUpSessionList } from "./page.js";

const root = document.documentElement;

function isDark() {
  if (root.dataset.theme) return root.dataset.theme === "dark";
  return matchMedia("(prefers-color-scheme: dark)").matches;
}

/** The buttons for the theme, the language and, on a narrow screen, the session list. */
function setUpHeader() {
  byId("theme")?.addEventListener("click", () => {
    const theme = isDark() ? "light" : "dark";
    root.dataset.theme = theme;
    localStorage.setItem("theme", theme);
  });
  const language = byId("language");
  language?.addEventListener("click", () => {
    document.cookie = `troupe_lang=${language.getAttribute("value")}; path=/; max-age=31536000; samesite=strict`;
    location.reload();
  });
  const menu = byId("menu");
  menu?.addEventListener("click", () => {
    const isOpen = document.querySelector("aside")?.classList.toggle("open");
    menu.setAttribute("aria-expanded", String(isOpen));
  });
}

setUpHeader();
setUpForms();
setUpSessionList();
setUpChat();
setUpComposer();
setUpInbox();
setUpComments();
goLive();
