// From a picture of any size to the model's input, and from the model's box back to the picture.

export class Frame {
  constructor(width, height, fit) {
    this.width = width;
    this.height = height;
    this.fit = fit;
    this.context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    this.context.imageSmoothingQuality = "high";
    this.writer = new DataView(new ArrayBuffer(width * height * 3 + 1)); // with room for the last pixel's alpha
    this.rgb = new Uint8Array(this.writer.buffer, 0, width * height * 3);
  }

  /** The picture on black, as RGB. The next call overwrites the array. */
  pixelsOf(picture) {
    const { context, writer } = this;
    const { left, top, width, height } = this.placeOf(picture);
    context.fillStyle = "black";
    context.fillRect(0, 0, this.width, this.height);
    context.fillStyle = "white"; // behind transparent parts, as in training
    context.fillRect(left, top, width, height);
    context.drawImage(picture, left, top, width, height);
    const rgba = new Int32Array(context.getImageData(0, 0, this.width, this.height).data.buffer);
    // Whole pixels copy faster than bytes. Each overwrites the alpha of the one before.
    for (let pixel = 0; pixel < rgba.length; pixel++) writer.setInt32(3 * pixel, rgba[pixel], true);
    return this.rgb;
  }

  /** A box in the frame's pixels, in the picture's. */
  boxIn(picture, [left, top, right, bottom]) {
    const place = this.placeOf(picture);
    const x = (value) => ((value - place.left) * picture.width) / place.width;
    const y = (value) => ((value - place.top) * picture.height) / place.height;
    return [x(left), y(top), x(right), y(bottom)];
  }

  placeOf(picture) {
    if (this.fit === "stretch") return { left: 0, top: 0, width: this.width, height: this.height };
    const choose = this.fit === "cover" ? Math.max : Math.min;
    const scale = choose(this.width / picture.width, this.height / picture.height);
    const width = Math.max(Math.round(picture.width * scale), 1);
    const height = Math.max(Math.round(picture.height * scale), 1);
    return { left: Math.floor((this.width - width) / 2), top: Math.floor((this.height - height) / 2), width, height };
  }
}
