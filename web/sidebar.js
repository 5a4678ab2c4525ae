import { find } from "./dom.js";

/** @import { Settings } from "./settings.js" */

/** Opens and closes the sidebar: a column on a wide screen, and a drawer over the conversation on a narrow one. */
export class Sidebar {
  #narrow = matchMedia("(max-width: 760px)"); // as in layout.css
  #root = find("#sidebar", HTMLElement);
  #toggle = find("#toggle-sidebar", HTMLElement);
  #settings;

  /** @param {Settings} settings */
  constructor(settings) {
    this.#settings = settings;
    const fitScreen = () => this.#show(!this.#narrow.matches && settings.get("sidebar") !== "closed");
    fitScreen();
    this.#narrow.addEventListener("change", fitScreen);
    this.#toggle.addEventListener("click", () => this.setOpen(!this.#root.classList.contains("open")));
    find("#scrim", HTMLElement).addEventListener("click", () => this.closeDrawer());
    find("#close-sidebar", HTMLElement).addEventListener("click", () => this.closeDrawer());
  }

  /** @param {boolean} open */
  setOpen(open) {
    this.#show(open);
    if (!this.#narrow.matches) this.#settings.set({ sidebar: open ? "" : "closed" });
    else (open ? find("#new-chat", HTMLElement) : this.#toggle).focus();
  }

  /** Returns whether it was open. */
  closeDrawer() {
    const open = this.#narrow.matches && this.#root.classList.contains("open");
    if (open) this.setOpen(false);
    return open;
  }

  /** @param {boolean} open */
  #show(open) {
    this.#root.classList.toggle("open", open);
    this.#toggle.ariaExpanded = String(open);
    find("main", HTMLElement).inert = open && this.#narrow.matches;
  }
}
