// The page. Names from files reach it only through textContent, so they stay text.

import { countCameras, nextPicture, startCamera } from "./camera.js";
import { openModel } from "./model.js";

const MODEL_NAMES = ["model.tflite", "model.onnx"];
const WITHOUT_LABEL = { no_face: "No face", multiple_faces: "Several faces", unsure: "Not sure" };
const LONGEST_VIEW_SIDE = 1280;

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
let model;
let activity = new AbortController(); // the running camera, or the photo that is being read
let isFilming = false;
let facing = "user";

async function loadModel() {
  const asked = new URLSearchParams(location.search).get("model");
  const names = asked ? [asked] : MODEL_NAMES;
  for (const name of names) {
    const response = await fetch(encodeURIComponent(name), { cache: "no-cache" }); // only from the page's folder
    if (!response.ok) continue;
    model = await openModel(new Uint8Array(await response.arrayBuffer())).catch((cause) => {
      throw new Error(`${name} cannot be used. ${cause.message}`, { cause });
    });
    page.model.textContent = `${name} on ${model.engine}`;
    page.warning.textContent = model.warning;
    page.controls.disabled = false;
    return;
  }
  throw new Error(`There is no ${names.join(" or ")} in the page's folder. Build one with asd-convert, and reload.`);
}

async function film(signal) {
  setFilming(true);
  const track = await startCamera(page.video, facing, signal);
  track.onended = () => fail(new Error("The camera has stopped. Start it again, or choose a photo."));
  const cameras = await countCameras();
  signal.throwIfAborted();
  page.flip.hidden = cameras < 2;
  page.view.classList.toggle("mirrored", track.getSettings().facingMode !== "environment");
  while (true) await classifyAndShow(await nextPicture(page.video), signal);
}

async function readPhoto(file, signal) {
  const picture = await createImageBitmap(file, { imageOrientation: "from-image" }).catch(() => {
    throw new Error(`This browser cannot read ${file.name}. Choose a JPEG, PNG or WebP photo.`);
  });
  await classifyAndShow(picture, signal);
}

async function classifyAndShow(picture, signal) {
  try {
    signal.throwIfAborted();
    const result = await model.classify(picture);
    draw(picture, result.face);
    const label = result.label ?? WITHOUT_LABEL[result.status];
    if (page.label.textContent !== label) page.label.textContent = label; // a screen reader speaks at every change
    page.score.textContent = result.label === null ? "" : `${Math.round(100 * Math.max(...result.scores))}%`;
    page.time.textContent = `${Math.round(result.milliseconds)} ms`;
  } finally {
    picture.close();
  }
}

function draw(picture, face) {
  const longestSide = Math.max(picture.width, picture.height);
  const scale = Math.min(LONGEST_VIEW_SIDE / longestSide, 1);
  page.view.width = Math.ceil(picture.width * scale);
  page.view.height = Math.ceil(picture.height * scale);
  page.view.hidden = false;
  const context = page.view.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.scale(scale, scale);
  context.drawImage(picture, 0, 0);
  if (!face) return;
  const [left, top, right, bottom] = face;
  context.strokeStyle = getComputedStyle(page.view).getPropertyValue("--accent");
  context.lineWidth = longestSide / 130;
  context.lineJoin = "round";
  context.strokeRect(left, top, right - left, bottom - top);
}

function setFilming(value) {
  isFilming = value;
  page.camera.textContent = isFilming ? "Stop camera" : "Start camera";
  page.flip.hidden = true;
}

/** Ends what is running, and clears what it showed. */
function stop() {
  activity.abort();
  setFilming(false);
  page.view.hidden = true;
  page.view.classList.remove("mirrored");
  for (const element of [page.label, page.score, page.time, page.problem]) element.textContent = "";
}

function start(work) {
  stop();
  activity = new AbortController();
  const { signal } = activity;
  work(signal).catch((error) => signal.aborted || fail(error));
}

function fail(error) {
  stop();
  page.problem.textContent = error.message;
}

page.camera.onclick = () => (isFilming ? stop() : start(film));
page.flip.onclick = () => {
  facing = facing === "user" ? "environment" : "user";
  start(film);
};
page.choose.onclick = () => page.photo.click();
page.photo.onchange = () => {
  const [file] = page.photo.files;
  page.photo.value = ""; // so that the same photo can be chosen again
  if (file) start((signal) => readPhoto(file, signal));
};

loadModel().catch((error) => {
  page.model.textContent = "No model";
  fail(error);
});
