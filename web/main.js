// Puts the page together, and gives it its keys.

import { Api } from "./api.js";
import { Chat } from "./chat.js";
import { ConversationList } from "./conversation_list.js";
import { find } from "./dom.js";
import { Models } from "./models.js";
import { Replies } from "./replies.js";
import { Settings } from "./settings.js";
import { setUpSettingsDialog } from "./settings_dialog.js";
import { Sidebar } from "./sidebar.js";
import { Store } from "./store.js";

const settings = new Settings();
const store = new Store();
const api = new Api(settings);
const models = new Models(api, settings);
const replies = new Replies({ api, models, settings, store });
const chat = new Chat({ models, replies, store });
const sidebar = new Sidebar(settings);
new ConversationList({ replies, store });
setUpSettingsDialog(settings, models);

function applyTheme() {
  document.documentElement.dataset.theme = settings.get("theme");
}

function enterChat() {
  sidebar.closeDrawer();
  chat.focus();
}

function startNewChat() {
  location.hash = "";
  enterChat();
}

applyTheme();
settings.addEventListener("change", applyTheme);
find("#settings-form", HTMLElement).addEventListener("submit", () => models.chosen || models.refresh());
find("#new-chat", HTMLElement).addEventListener("click", startNewChat);
find("#conversations", HTMLElement).addEventListener("click", ({ target }) => {
  if (target instanceof HTMLAnchorElement) setTimeout(enterChat); // following a link drops the focus
});

addEventListener("keydown", (event) => {
  if (event.isComposing || document.querySelector("dialog[open]")) return;
  const key = event.key?.toLowerCase(); // a browser's autofill sends events without one
  const command = event.ctrlKey || event.metaKey;
  if (key === "escape") {
    if (!sidebar.closeDrawer()) chat.stop();
  } else if (command && event.shiftKey && key === "o") {
    event.preventDefault();
    startNewChat();
  } else if (command && !event.shiftKey && key === "k") {
    event.preventDefault();
    sidebar.setOpen(true);
    find("#search", HTMLElement).focus();
  }
});

models.refresh();
await store.load();
