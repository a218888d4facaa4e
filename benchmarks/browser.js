// The contenders of test_browser.py. Each goes from a decoded frame to its result, and says whether it found a face.

import { openModel } from "./model.js";
import { Tensor, loadAndCompile } from "./node_modules/@litertjs/core/dist/index.js";
import { FaceDetector, FilesetResolver, ImageClassifier } from "./node_modules/@mediapipe/tasks-vision/vision_bundle.mjs";

const PEER_SIDE = 224;

async function ours(file) {
  const model = await openModel(await (await fetch(file)).bytes());
  return async (frame) => (await model.classify(frame)).status === "ok";
}

async function mediaPipeTasks() {
  const files = await FilesetResolver.forVisionTasks("node_modules/@mediapipe/tasks-vision/wasm");
  const from = (modelAssetPath) => ({ baseOptions: { modelAssetPath, delegate: "CPU" } });
  const detector = await FaceDetector.createFromOptions(files, from("detector.tflite"));
  const classifier = await ImageClassifier.createFromOptions(files, { ...from("classifier.tflite"), maxResults: 1 });
  // A small crop is quicker for it to take in than the whole frame with a region of interest.
  const crop = new OffscreenCanvas(PEER_SIDE, PEER_SIDE).getContext("2d", { willReadFrequently: true });
  return (frame) => {
    const box = detector.detect(frame).detections[0]?.boundingBox;
    if (!box) return false;
    crop.drawImage(frame, box.originX, box.originY, box.width, box.height, 0, 0, PEER_SIDE, PEER_SIDE);
    return classifier.classify(crop.canvas).classifications[0].categories.length === 1;
  };
}

/** A floor for MediaPipe on any machine: no picture is taken in, resized or cropped, and no box is decoded. */
async function itsNetworksAlone() {
  const runs = [];
  for (const file of ["detector.tflite", "classifier.tflite"]) {
    const model = await loadAndCompile(file, { accelerator: "wasm" });
    const shape = [...model.getInputDetails()[0].shape];
    const input = new Tensor(new Float32Array(shape.reduce((count, side) => count * side)).fill(0.5), shape);
    runs.push(async () => (await model.run(input)).forEach((output) => output.delete()));
  }
  return async () => {
    for (const run of runs) await run();
    return true;
  };
}

/** Each contender's times in ms, on the frames in which all find a face. A turn covers all those frames. */
export async function race(frameFiles, rounds) {
  const contenders = Object.entries({
    "compact, LiteRT.js": await ours("compact.tflite"),
    "compact, onnxruntime-web": await ours("compact.onnx"),
    "MediaPipe Tasks": await mediaPipeTasks(),
    "MediaPipe's two networks alone, LiteRT.js": await itsNetworksAlone(),
  });
  const frames = [];
  for (const file of frameFiles) {
    const frame = await createImageBitmap(await (await fetch(file)).blob());
    const found = [];
    for (const [, run] of contenders) found.push(await run(frame));
    if (found.every(Boolean)) frames.push(frame);
  }
  const times = Object.fromEntries(contenders.map(([name]) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [name, run] of contenders) {
      await run(frames.at(-1));
      for (const frame of frames) {
        const start = performance.now();
        await run(frame);
        times[name].push(performance.now() - start);
      }
    }
  }
  return { times, frames: frames.length };
}
