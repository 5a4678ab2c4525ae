// Puts the page together, and gives it its keys.

import { Api } from "./api.js";
import { Chat } from "./chat.js";
import { ConversationList } from "./conversation_list.js";
import { find } from "./dom.js";
import { DownloadForm } from "./download_form.js";
import { Models } from "./models.js";
import { ModelsDialog } from "./models_dialog.js";
import { Replies } from "./replies.js";
import { Settings } from "./settings.js";
import { setUpSettingsDialog } from "./settings_dialog.js";
import { Sidebar } from "./sidebar.js";
import { Store } from "./store.js";
import { Tools } from "./tools.js";
import { ToolsDialog } from "./tools_dialog.js";

const settings = new Settings();
const store = new Store();
const api = new Api(settings);
const models = new Models(api, settings);
const tools = new Tools(settings);
const replies = new Replies({ api, models, settings, store, tools });
const chat = new Chat({ api, models, replies, settings, store });
const sidebar = new Sidebar(settings);
new ConversationList({ replies, store });
new ModelsDialog(api, models);
new DownloadForm(api, models);
new ToolsDialog(tools, settings);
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
for (const button of document.querySelectorAll("dialog .cancel")) {
  button.addEventListener("click", () => button.closest("dialog")?.close());
}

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
