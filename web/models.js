import { find } from "./dom.js";
import { describe, hideNotice, showNotice } from "./notices.js";

/** @import { Api } from "./api.js" */
/** @import { Modalities } from "./attachment.js" */
/** @import { Settings } from "./settings.js" */

const RETRY_MILLISECONDS = 2000;

/**
 * A model's name without its folders, owner or extension.
 * @param {string} id
 */
export function shortName(id) {
  return id.replace(/\/+$/, "").replace(/^.*\//, "").replace(/\.gguf$/i, "");
}

/** What the server offers, and the picker in the header. Dispatches "change". */
export class Models extends EventTarget {
  /** In tokens, or 0 when it is not known. */
  contextLength = 0;
  /**
   * The server's sampling options for the chosen model.
   * @type {Record<string, unknown>}
   */
  defaults = {};
  /** @type {Modalities} */
  modalities = {};

  /** @type {{id: string, modalities?: Modalities}[]} */
  #listed = [];
  #picker = find("#model", HTMLSelectElement);
  #retry = 0;
  #api;
  #settings;

  /**
   * @param {Api} api
   * @param {Settings} settings
   */
  constructor(api, settings) {
    super();
    this.#api = api;
    this.#settings = settings;
    this.#picker.addEventListener("change", () => {
      settings.set({ model: this.chosen });
      this.#readProperties();
    });
  }

  /** Empty until the server has answered. */
  get chosen() {
    return this.#picker.value;
  }

  /** Asks the server, and keeps asking while it is away or loading. */
  async refresh() {
    clearTimeout(this.#retry);
    try {
      this.#listed = (await this.#api.get("v1/models")).data;
      this.#list(this.#listed.map(({ id }) => id));
      hideNotice("server");
    } catch (error) {
      const status = error instanceof Error ? error.cause : undefined;
      if (status === 503) showNotice("server", "The server is loading the model…", "status");
      else showNotice("server", describe(error));
      if (status === undefined || status === 503) this.#retry = setTimeout(() => this.refresh(), RETRY_MILLISECONDS);
      return;
    }
    await this.#readProperties();
  }

  /** @param {string[]} ids */
  #list(ids) {
    // Replacing the options would close an open picker.
    if (ids.join("\n") === Array.from(this.#picker.options, ({ value }) => value).join("\n")) return;
    const wanted = this.chosen || this.#settings.get("model");
    const distinct = new Set(ids.map(shortName)).size === ids.length;
    this.#picker.replaceChildren(
      ...ids.map((id) => new Option(distinct ? shortName(id) : id, id, false, id === wanted)),
    );
    this.#picker.hidden = ids.length < 2;
    const name = find("#model-name", HTMLElement);
    Object.assign(name, { hidden: ids.length !== 1, textContent: shortName(this.chosen), title: this.chosen });
  }

  async #readProperties() {
    const model = this.chosen;
    // Chat works without them.
    const properties = await this.#api.get(`props?model=${encodeURIComponent(model)}`).catch(() => undefined);
    if (model !== this.chosen) return;
    this.contextLength = properties?.default_generation_settings?.n_ctx ?? 0;
    this.defaults = properties?.default_generation_settings?.params ?? {};
    this.modalities = properties?.modalities ?? this.#listed.find(({ id }) => id === model)?.modalities ?? {};
    this.dispatchEvent(new Event("change"));
  }
}
