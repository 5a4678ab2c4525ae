// Pictures and sounds, in the few forms that every server reads.

import { PICTURE_TYPES, WAV } from "./attachment.js";

// Each request holds all of a conversation's attachments, and the server takes 64 MiB by default.
const LONGEST_SIDE = 2048;
const MOST_PICTURE_BYTES = 4 << 20;
const MOST_MINUTES = 20;
const SAMPLE_RATE = 16000; // what the models hear

/** @param {File} file */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error("this browser cannot read the picture");
  });
  try {
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    // A copy, since a File can no longer be read once it changes on disk.
    if (scale === 1 && PICTURE_TYPES.includes(file.type) && file.size <= MOST_PICTURE_BYTES) {
      return new Blob([await file.arrayBuffer()], { type: file.type });
    }
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
    const canvas = new OffscreenCanvas(width, height);
    const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.imageSmoothingQuality = "high";
    context.fillStyle = "white"; // for what is transparent
    context.fillRect(0, 0, width, height);
    context.drawImage(bitmap, 0, 0, width, height);
    const exact = file.type === "image/jpeg" ? undefined : await canvas.convertToBlob({ type: "image/png" });
    if (exact && exact.size <= MOST_PICTURE_BYTES) return exact;
    return await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
  } finally {
    bitmap.close();
  }
}

/**
 * As 16-bit mono WAV.
 * @param {File} file
 */
export async function readSound(file) {
  const sound = await new OfflineAudioContext(1, 1, SAMPLE_RATE).decodeAudioData(await file.arrayBuffer()).catch(() => {
    throw new Error("this browser finds no sound in it");
  });
  if (sound.duration > 60 * MOST_MINUTES) {
    throw new Error(`it lasts ${Math.ceil(sound.duration / 60)} minutes, and the limit is ${MOST_MINUTES}`);
  }
  const channels = Array.from({ length: sound.numberOfChannels }, (_, index) => sound.getChannelData(index));
  const samples = new Int16Array(sound.length);
  for (let index = 0; index < samples.length; ++index) {
    let sum = 0;
    for (const channel of channels) sum += channel[index];
    samples[index] = Math.max(-32768, Math.min(32767, Math.round(32768 * sum / channels.length)));
  }
  const bytes = samples.byteLength;
  const format = [
    Uint16Array.of(1, 1), // integers; one channel
    Uint32Array.of(SAMPLE_RATE, 2 * SAMPLE_RATE), // samples and bytes a second
    Uint16Array.of(2, 16), // bytes and bits a sample
  ];
  const header = ["RIFF", Uint32Array.of(36 + bytes), "WAVEfmt ", Uint32Array.of(16), ...format];
  return new Blob([...header, "data", Uint32Array.of(bytes), samples], { type: WAV });
}
