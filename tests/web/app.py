"""The example's page, as a user works it."""

import base64
import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

BOX_COLOUR = (0x4F, 0xE0, 0xA5)
ENGINES = {"tflite": "LiteRT.js", "onnx": "onnxruntime-web"}
_RECORDER = """
window.blocked = [];
addEventListener("securitypolicyviolation", (event) => blocked.push(event.blockedURI));
"""

expect.set_options(timeout=60_000)


class App:
    def __init__(self, page, folder, url):
        self.page = page
        self.folder = folder
        self.url = url
        self.requests = []
        self.errors = []
        page.set_default_timeout(60_000)
        page.add_init_script(_RECORDER)
        page.context.on("request", lambda request: self.requests.append(f"{request.method} {request.url}"))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def open(self, models, query=""):
        """With these files in the page's folder, by name."""
        for name, content in models.items():
            (self.folder / name).write_bytes(content)
        self.page.goto(self.url + query)
        expect(self.page.locator("#model")).not_to_contain_text("Loading")

    def text(self, name):
        return self.page.locator(f"#{name}").text_content()

    def wait_for(self, name, text):
        self.page.wait_for_selector(f"#{name}:text-is('{text}')")

    def press(self, name):
        self.page.get_by_role("button", name=name).tap()

    def choose(self, content, name="photo.jpg"):
        """Returns the label that the page then shows."""
        with self.page.expect_file_chooser() as chooser:
            self.press("Choose photo")
        chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": content})
        self.page.wait_for_selector("#time:not(:empty), #problem:not(:empty)")
        return self.text("label")

    def box(self):
        """The drawn box, as shares of the picture's sides. None if there is no box."""
        _, content = self.page.locator("#view").evaluate("view => view.toDataURL()").split(",")
        view = Image.open(io.BytesIO(base64.b64decode(content))).convert("RGB")
        rows, columns = np.nonzero((np.asarray(view) == BOX_COLOUR).all(-1))
        if not len(rows):
            return None
        return np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / (view.size * 2)

    def blocked(self):
        """What the page's policy has refused since the last call."""
        return self.page.evaluate("blocked.splice(0)")

    def fits_the_screen(self):
        size = self.page.viewport_size
        boxes = [element.bounding_box() for element in self.page.locator("body *:visible").all()]
        right = max(box["x"] + box["width"] for box in boxes)
        bottom = max(box["y"] + box["height"] for box in boxes)
        return right <= size["width"] and bottom <= size["height"]


def encoded(image, file_format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, file_format, **options)
    return stream.getvalue()
