import { element, find, iconButton, setChildren, setText } from "./dom.js";
import { ask } from "./notices.js";
import { exportFile, importFile } from "./transfer.js";

/** @import { Conversation } from "./conversation.js" */
/** @import { Replies } from "./replies.js" */
/** @import { Store } from "./store.js" */

const MONTH = new Intl.DateTimeFormat("en", { month: "long", year: "numeric" });

/** The saved conversations in the sidebar, by date, with search, import and export. */
export class ConversationList {
  #search = find("#search", HTMLInputElement);
  /** @type {WeakMap<Conversation, HTMLElement>} */
  #rows = new WeakMap();
  #replies;
  #store;

  /** @param {{replies: Replies, store: Store}} services */
  constructor({ replies, store }) {
    this.#replies = replies;
    this.#store = store;
    store.addEventListener("change", () => this.#draw());
    addEventListener("hashchange", () => this.#draw());
    this.#search.addEventListener("input", () => this.#draw());

    const chooser = find("#import-file", HTMLInputElement);
    find("#export", HTMLElement).addEventListener("click", () => exportFile(store.all(), "taruca-conversations"));
    find("#import", HTMLElement).addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", async () => {
      for (const file of chooser.files ?? []) await importFile(file, store);
      chooser.value = "";
    });
  }

  #draw() {
    const query = this.#search.value.trim().toLowerCase();
    const matches = (/** @type {string} */ text) => text.toLowerCase().includes(query);
    const found = this.#store.all()
      .filter(({ title, messages }) => matches(title) || messages.some(({ content }) => matches(content)));

    const children = [];
    for (const [period, conversations] of Map.groupBy(found, ({ updated }) => periodOf(updated))) {
      children.push(element("h2", {}, period));
      for (const conversation of conversations) children.push(this.#rowOf(conversation));
    }
    if (found.length === 0) children.push(element("p", {}, query ? "Nothing matches." : "No conversations yet."));
    setChildren(find("#conversations", HTMLElement), children);
  }

  /** @param {Conversation} conversation */
  #rowOf(conversation) {
    const row = this.#rows.get(conversation) ?? element(
      "div",
      {},
      element("a", { href: `#${conversation.id}`, dir: "auto" }),
      iconButton("edit", "Rename", () => this.#rename(conversation)),
      iconButton("download", "Export", () => exportFile([conversation], conversation.title)),
      iconButton("trash", "Delete", () => this.#delete(conversation)),
    );
    this.#rows.set(conversation, row);
    const link = find("a", HTMLAnchorElement, row);
    setText(link, conversation.title);
    link.ariaCurrent = link.hash === location.hash ? "page" : null;
    link.classList.toggle("waiting", this.#replies.running.has(conversation));
    return row;
  }

  /** @param {Conversation} conversation */
  async #rename(conversation) {
    const input = element("input", { value: conversation.title, required: "", pattern: ".*\\S.*", dir: "auto" });
    if (!await ask({ title: "Rename the conversation", field: { label: "Title", input }, action: "Rename" })) return;
    await this.#store.save(Object.assign(conversation, { title: input.value.trim(), updated: Date.now() }));
  }

  /** @param {Conversation} conversation */
  async #delete(conversation) {
    const text = `“${conversation.title}” will be gone for good.`;
    if (!await ask({ title: "Delete the conversation?", text, action: "Delete" })) return;
    find("#new-chat", HTMLElement).focus(); // the focused row is about to go
    await this.#store.remove(conversation.id);
  }
}

/** @param {number} time */
function periodOf(time) {
  const midnight = (/** @type {number} */ moment) => new Date(moment).setHours(0, 0, 0, 0);
  const days = Math.round((midnight(Date.now()) - midnight(time)) / 86_400_000);
  if (days <= 0) return "Today";
  if (days === 1) return "Yesterday";
  return days < 7 ? "Past week" : MONTH.format(time);
}
