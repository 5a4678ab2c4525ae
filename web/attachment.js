// Attachments as they are kept, exported and sent.

/**
 * @typedef {object} Attachment
 * @property {string} id Versions of a message share their attachments, which never change.
 * @property {string} name
 * @property {Blob} blob Of one of the TYPES.
 *
 * @typedef {{vision?: boolean, audio?: boolean, video?: boolean}} Modalities
 */

export const PICTURE_TYPES = ["image/jpeg", "image/png", "image/webp"];
export const WAV = "audio/wav";
export const VIDEO = "video/mp4"; // or any other container, since browsers and the server go by the contents
export const PDF = "application/pdf";
export const TEXT = "text/plain"; // in UTF-8
const TYPES = [...PICTURE_TYPES, WAV, VIDEO, PDF, TEXT];

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
export function toDataUrl(blob) {
  const reader = new FileReader();
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/**
 * Nothing for any other address, or for a type that the page would not have made.
 * @param {unknown} address
 */
export function fromDataUrl(address) {
  const [start, type] = /^data:([\w/]+);base64,/.exec(String(address)) ?? [];
  if (!start || !TYPES.includes(type)) return;
  try {
    const text = atob(String(address).slice(start.length));
    return new Blob([new Uint8Array(text.length).map((_, index) => text.charCodeAt(index))], { type });
  } catch {
    return;
  }
}

/**
 * A part of a message's content, in OpenAI's form.
 * @param {Attachment} attachment
 */
export async function toPart({ name, blob }) {
  const url = await toDataUrl(blob);
  if (PICTURE_TYPES.includes(blob.type)) return { type: "image_url", image_url: { url } };
  if (blob.type === VIDEO) return { type: "video_url", video_url: { url } };
  if (blob.type !== WAV) return { type: "file", file: { filename: name, file_data: url } };
  return { type: "input_audio", input_audio: { data: url.slice(url.indexOf(",") + 1), format: "wav" } };
}
