// The camera, as a series of upright pictures.

const PROBLEMS = {
  NotAllowedError: "The camera was refused. Allow it in the browser's settings for this site, or choose a photo.",
  NotFoundError: "This device has no camera. Choose a photo instead.",
  NotReadableError: "The camera is busy. Close the app that uses it, or choose a photo.",
};

/** Plays the camera that faces "user" or "environment" in `video`, until `signal` aborts. Returns its track. */
export async function startCamera(video, facingMode, signal) {
  if (!isSecureContext) throw new Error("The camera needs HTTPS or localhost. Open the page there, or choose a photo.");
  const wanted = { facingMode, width: 640 }; // with a height too, the browser would crop the picture
  const stream = await navigator.mediaDevices.getUserMedia({ video: wanted }).catch((cause) => {
    throw new Error(PROBLEMS[cause.name] ?? `The camera did not start (${cause.message}). Choose a photo instead.`);
  });
  const [track] = stream.getVideoTracks();
  if (signal.aborted) track.stop(); // while the browser was asking
  signal.throwIfAborted();
  signal.addEventListener("abort", () => track.stop());
  video.srcObject = stream;
  await video.play();
  return track;
}

/** The next frame that the camera delivers. Those that came while the model was busy are dropped. */
export async function nextPicture(video) {
  await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
  return createImageBitmap(video);
}

export async function countCameras() {
  const devices = await navigator.mediaDevices.enumerateDevices();
  return devices.filter((device) => device.kind === "videoinput").length;
}
