// From a picture of any size to the model's input, and from the model's box back to the picture.

export class Frame {
  constructor(width, height, fit) {
    this.width = width;
    this.height = height;
    this.fit = fit;
    this.context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    this.context.imageSmoothingQuality = "high";
    this.rgb = new Uint8Array(width * height * 3);
  }

  /** The picture on black, as RGB. The next call overwrites the array. */
  pixelsOf(picture) {
    const { context, rgb } = this;
    const { left, top, width, height } = this.placeOf(picture);
    context.fillStyle = "black";
    context.fillRect(0, 0, this.width, this.height);
    context.fillStyle = "white"; // behind transparent parts, as in training
    context.fillRect(left, top, width, height);
    context.drawImage(picture, left, top, width, height);
    const rgba = context.getImageData(0, 0, this.width, this.height).data;
    for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
      rgb[to] = rgba[from];
      rgb[to + 1] = rgba[from + 1];
      rgb[to + 2] = rgba[from + 2];
    }
    return rgb;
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
