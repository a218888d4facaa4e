// Each engine turns a model's bytes into a function from RGB pixels to the outputs by name. Only one is downloaded.

export async function openTflite(bytes, shape) {
  const litert = await import("./node_modules/@litertjs/core/dist/index.js");
  const wasmFolder = new URL("node_modules/@litertjs/core/wasm/", import.meta.url).href;
  await (litert.getGlobalLiteRtPromise() ?? litert.loadLiteRt(wasmFolder));
  const model = await litert.loadAndCompile(bytes, { accelerator: "wasm" });
  return async (rgb) => {
    const image = new litert.Tensor(rgb, shape);
    const outputs = await model.run({ image });
    const values = mapValues(outputs, (tensor) => tensor.toTypedArray());
    for (const tensor of [image, ...Object.values(outputs)]) tensor.delete(); // no garbage collector frees them
    return values;
  };
}

export async function openOnnx(bytes, shape) {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  const session = await ort.InferenceSession.create(bytes);
  return async (rgb) => {
    const outputs = await session.run({ image: new ort.Tensor("uint8", rgb, shape) });
    return mapValues(outputs, (tensor) => tensor.data);
  };
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
}
