// From a file of the user's to an attachment, or to the reason why it cannot be one.

import { PDF, TEXT, toPart, VIDEO } from "./attachment.js";
import { newId } from "./conversation.js";
import { readPicture, readSound } from "./media_file.js";
import { guessEncoding, readText } from "./text_file.js";

/** @import { Api } from "./api.js" */
/** @import { Attachment } from "./attachment.js" */
/** @import { Models } from "./models.js" */
/** @typedef {{api: Api, models: Models}} Services */

const MOST_FILE_BYTES = 512 << 20;
const MOST_WHOLE_BYTES = 32 << 20; // of a PDF or a video: in base64, two thirds of what the server takes by default
const HEAD_BYTES = 4096;

/**
 * @param {File} file
 * @param {Services} services
 * @returns {Promise<Attachment>}
 */
export async function fromUserFile(file, services) {
  return { id: newId(), name: file.name, blob: await read(file, services) };
}

/**
 * The contents count before the type, since browsers take TypeScript for video, and go.mod for music.
 * @param {File} file
 * @param {Services} services
 */
async function read(file, services) {
  if (file.size > MOST_FILE_BYTES) throw new Error(`it is larger than ${MOST_FILE_BYTES >> 20} MiB`);
  const head = new Uint8Array(await file.slice(0, HEAD_BYTES).arrayBuffer());
  const pdfStart = String.fromCharCode(...head).indexOf("%PDF-");
  if (pdfStart === 0 || (pdfStart > 0 && file.type === PDF)) return await readPdf(file.slice(pdfStart), services);
  const encoding = guessEncoding(head);
  if (encoding) return new Blob([await readText(file, encoding)], { type: TEXT });

  const { vision, audio, video } = services.models.modalities;
  if (file.type.startsWith("video/") && !audio && !video) throw new Error("this model does not take video");
  if (file.type.startsWith("video/") && video) {
    // Browsers give that type to any WebM or MP4 file, even one that holds only sound.
    return await readVideo(file, services).catch((error) =>
      audio ? readSound(file).catch(() => Promise.reject(error)) : Promise.reject(error)
    );
  }
  const picture = file.type.startsWith("image/");
  const sound = /^(audio\/|video\/|application\/ogg$)/.test(file.type) || (audio && !file.type);
  if (!picture && !sound) throw new Error("it holds binary data, and is not a PDF, a picture or a sound");
  if (!(picture ? vision : audio)) throw new Error(`this model does not take ${picture ? "pictures" : "audio"}`);
  return await (picture ? readPicture(file) : readSound(file));
}

/**
 * A copy of a file that is sent as it is.
 * @param {Blob} file
 * @param {string} type
 */
async function readWhole(file, type) {
  if (file.size > MOST_WHOLE_BYTES) {
    throw new Error(
      `it is larger than ${MOST_WHOLE_BYTES >> 20} MiB, the limit for a ${type === PDF ? "PDF" : "video"}`,
    );
  }
  return new Blob([await file.arrayBuffer()], { type });
}

/**
 * What the model would be told of a file.
 * @param {Blob} blob
 * @param {Services} services
 * @returns {Promise<string>}
 */
async function promptWith(blob, { api, models }) {
  const messages = [{ role: "user", content: [await toPart({ id: "", name: "", blob })] }];
  return (await api.post("apply-template", { model: models.chosen || undefined, messages })).prompt;
}

/**
 * The server reads more kinds of video than the browser does, so it is the judge.
 * @param {Blob} file
 * @param {Services} services
 */
async function readVideo(file, services) {
  const blob = await readWhole(file, VIDEO);
  await promptWith(blob, services);
  return blob;
}

/**
 * The server tells only the model that it cannot read a PDF, so the page looks at what the model would be told.
 * @param {Blob} file
 * @param {Services} services
 */
async function readPdf(file, services) {
  const blob = await readWhole(file, PDF);
  // If this fails, so will the message, with the reason.
  const prompt = await promptWith(blob, services).catch(() => "");
  const reason = /\[The (?:text of the PDF|file is left out: (.+?)\.\])/.exec(prompt)?.[1];
  if (reason) throw new Error(reason);
  return blob;
}
