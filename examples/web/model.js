// A file from `asd-convert build -o FILE.tflite` or `-o FILE.onnx`, as an object that classifies pictures.

import { openOnnx, openTflite } from "./engines.js";
import { Frame } from "./frame.js";

const STATUSES = ["ok", "no_face", "multiple_faces", "unsure"];
const DIGEST_LENGTH = 64;

/** Opens a model from its bytes, a Uint8Array. Throws an error that names the cause and the remedy. */
export async function openModel(bytes) {
  const text = new TextDecoder("latin1").decode(bytes);
  const line = text.match(/\{"asd_interface": .*\}/)?.[0];
  if (!line || !(await isWhole(bytes))) {
    throw new Error("It is damaged, or is no .tflite or .onnx file from asd-convert. Copy or export it again.");
  }
  const { classes, input, width, height, fit } = JSON.parse(line).asd_interface;
  if (input !== "frame") throw new Error("It takes cropped faces. Export it again without --input face.");

  const isTflite = text.startsWith("TFL3", 4);
  const engine = isTflite ? "LiteRT.js" : "onnxruntime-web";
  const run = await (isTflite ? openTflite : openOnnx)(bytes, [1, height, width, 3]).catch((cause) => {
    throw new Error(`${engine} did not start. Run npm install in the page's folder. (${cause?.message})`, { cause });
  });
  const frame = new Frame(width, height, fit);
  await run(frame.rgb); // the first run is slow

  /** Takes an ImageBitmap or a canvas, one at a time. `face` is left, top, right and bottom, in its pixels. */
  async function classify(picture) {
    const start = performance.now();
    const outputs = await run(frame.pixelsOf(picture));
    const status = STATUSES[outputs.status[0]];
    const hasFace = status === "ok" || status === "unsure";
    return {
      status,
      label: classes[outputs.label[0]] ?? null,
      scores: hasFace ? [...outputs.scores] : null,
      face: hasFace ? frame.boxIn(picture, outputs.face) : null,
      milliseconds: performance.now() - start,
    };
  }

  return { engine, classes, classify, warning: text.match(/RANDOM WEIGHTS: [^.]*\./)?.[0] ?? "" };
}

/** The file ends in the SHA-256 of all that comes before. */
async function isWhole(bytes) {
  if (!isSecureContext) return true; // over plain HTTP, browsers offer no hashing
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes.subarray(0, -DIGEST_LENGTH)));
  const hex = [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  return hex === new TextDecoder().decode(bytes.subarray(-DIGEST_LENGTH));
}
