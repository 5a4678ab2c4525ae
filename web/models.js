import { describe, hideNotice, showNotice } from "./notices.js";

/** @import { Api } from "./api.js" */
/** @import { Modalities } from "./attachment.js" */
/** @import { Settings } from "./settings.js" */
/** @typedef {{id: string, status?: {value: string}, modalities?: Modalities}} Model */

const RETRY_MILLISECONDS = 2000;

/**
 * A model's name without its folders, owner or extension.
 * @param {string} id
 */
export function shortName(id) {
  return id.replace(/\/+$/, "").replace(/^.*\//, "").replace(/\.gguf$/i, "");
}

/** The server's models, but for those for embeddings or speech, and the chosen one. Dispatches "change". */
export class Models extends EventTarget {
  /**
   * Undefined until the server has answered.
   * @type {Model[] | undefined}
   */
  listed;
  /** Empty while there is none. */
  chosen = "";
  /** In tokens, or 0 when it is not known. */
  contextLength = 0;
  /**
   * The server's sampling options for the chosen model.
   * @type {Record<string, unknown>}
   */
  defaults = {};
  /** @type {Modalities} */
  modalities = {};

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
  }

  /** @param {string} id */
  choose(id) {
    this.chosen = id;
    this.#settings.set({ model: id });
    this.#readProperties();
  }

  /**
   * As short as still tells it from the others.
   * @param {string} id
   */
  nameOf(id) {
    return this.listed?.some((other) => other.id !== id && shortName(other.id) === shortName(id)) ? id : shortName(id);
  }

  /** Asks the server, and keeps asking while it is away or loading. */
  async refresh() {
    clearTimeout(this.#retry);
    /** @type {Model[]} */
    let listed;
    try {
      listed = (await this.#api.get("v1/models?generates=true")).data;
      hideNotice("server");
    } catch (error) {
      const status = error instanceof Error ? error.cause : undefined;
      if (status === 503) showNotice("server", "The server is loading the model…", "status");
      else showNotice("server", describe(error));
      if (status === undefined || status === 503) this.#retry = setTimeout(() => this.refresh(), RETRY_MILLISECONDS);
      return;
    }
    const named = (/** @type {string} */ name) => listed.find(({ id }) => id === name);
    const loaded = listed.find(({ status }) => status?.value === "loaded");
    this.listed = listed;
    this.chosen = (named(this.chosen) ?? named(this.#settings.get("model")) ?? loaded ?? listed[0])?.id ?? "";
    await this.#readProperties();
  }

  async #readProperties() {
    const model = this.chosen;
    this.dispatchEvent(new Event("change"));
    // Chat works without them.
    const properties = model && await this.#api.get(`props?model=${encodeURIComponent(model)}`).catch(() => undefined);
    if (model !== this.chosen) return;
    this.contextLength = properties?.default_generation_settings?.n_ctx ?? 0;
    this.defaults = properties?.default_generation_settings?.params ?? {};
    this.modalities = properties?.modalities ?? this.listed?.find(({ id }) => id === model)?.modalities ?? {};
    this.dispatchEvent(new Event("change"));
  }
}
