import { KEY_PATTERN } from "./api.js";
import { element, find, iconButton, setChildren, setText } from "./dom.js";

/** @import { Settings } from "./settings.js" */
/** @import { Server, Tools } from "./tools.js" */

/** The list of MCP servers with their tools, the form that adds one, and the button that opens both. */
export class ToolsDialog {
  #dialog = find("#tools", HTMLDialogElement);
  #address = find("[name=address]", HTMLInputElement, this.#dialog);
  #token = find("[name=token]", HTMLInputElement, this.#dialog);
  /** @type {WeakMap<Server, HTMLElement>} */
  #rows = new WeakMap();
  #tools;

  /**
   * @param {Tools} tools
   * @param {Settings} settings
   */
  constructor(tools, settings) {
    this.#tools = tools;
    this.#token.pattern = KEY_PATTERN;
    tools.addEventListener("change", () => this.#draw());
    find("#open-tools", HTMLElement).addEventListener("click", () => {
      this.#dialog.showModal();
      for (const server of tools.servers) if (server.enabled) tools.check(server);
    });

    const form = find("form", HTMLFormElement, this.#dialog);
    form.addEventListener("input", () => {
      // A password manager may fill it in unasked.
      const isKey = this.#token.value.trim() !== "" && this.#token.value.trim() === settings.get("key");
      this.#token.setCustomValidity(isKey ? "This is Taruca's API key, which no other server is given." : "");
      this.#address.setCustomValidity(addressProblem(this.#address.value));
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const url = new URL(this.#address.value).href;
      tools.add(url, this.#token.value.trim());
      form.reset();
      for (const server of tools.servers) if (server.url === url) tools.check(server);
    });
    this.#draw();
  }

  #draw() {
    const count = this.#tools.servers.filter(({ enabled }) => enabled).length;
    find("#open-tools", HTMLElement).classList.toggle("set", count > 0);
    setChildren(find("#tool-servers", HTMLElement), this.#tools.servers.map((server) => this.#rowOf(server)));
  }

  /** @param {Server} server */
  #rowOf(server) {
    const row = this.#rows.get(server) ?? this.#newRow(server);
    this.#rows.set(server, row);
    const { tools = [], unusable = [], problem = "" } = server.enabled && server.found || {};
    find("input", HTMLInputElement, row).checked = server.enabled;

    const leftOut = unusable.length > 0 ? `Left out for a faulty definition: ${unusable.join(", ")}.` : "";
    const state = !server.enabled ? "Off" : !server.found ? "Connecting…" : tools.length === 0 ? "No tools" : "";
    const note = find(".note", HTMLElement, row);
    setText(note, problem || leftOut || state);
    note.classList.toggle("problem", Boolean(problem || leftOut));

    find("details", HTMLElement, row).hidden = tools.length === 0;
    setText(find("summary", HTMLElement, row), tools.length === 1 ? "1 tool" : `${tools.length} tools`);
    find("dl", HTMLElement, row).replaceChildren(
      ...tools.flatMap((
        { name, description },
      ) => [element("dt", {}, name), element("dd", { dir: "auto" }, description)]),
    );
    return row;
  }

  /** @param {Server} server */
  #newRow(server) {
    const box = element("input", { type: "checkbox" });
    box.addEventListener("change", () => {
      this.#tools.enable(server, box.checked);
      if (box.checked) this.#tools.check(server);
    });
    const remove = iconButton("trash", `Remove ${server.client.host}`, () => {
      this.#address.focus();
      this.#tools.remove(server);
    });
    return element(
      "li",
      {},
      element("label", {}, box, element("span", {}, server.url)),
      remove,
      element("p", { class: "note", role: "status" }),
      element("details", {}, element("summary"), element("dl")),
    );
  }
}

/** @param {string} text */
function addressProblem(text) {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) return "Give an address that starts with http:// or https://.";
  return url.username || url.password ? "An address cannot hold a password. Give a token instead." : "";
}
