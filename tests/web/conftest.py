import pytest
from PIL import Image

from asd_convert.pictures.synthetic import draw_face
from benchmarks.chromium import install_example, launched, serving
from tests.support import tool
from tests.web.app import App

CAMERA_FRAMES = 5  # of each scene


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    tool("chromium")
    tool("npm")
    folder = tmp_path_factory.mktemp("web")
    install_example(folder)
    return folder


@pytest.fixture
def site(installed, tmp_path):
    """The example's folder, without a model."""
    (tmp_path / "site").mkdir()
    for path in installed.iterdir():
        (tmp_path / "site" / path.name).symlink_to(path)
    return tmp_path / "site"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its camera shows a smiling face, a neutral one and then a wall, over and over."""
    scenes = [draw_face(200, expression, (640, 480)) for expression in ("smiling", "neutral")]
    scenes.append(Image.new("RGB", (640, 480), "gray"))
    video = tmp_path_factory.mktemp("camera") / "camera.y4m"
    frames = b"".join(CAMERA_FRAMES * y4m_frame(scene) for scene in scenes)
    video.write_bytes(b"YUV4MPEG2 W640 H480 F10:1 Ip A1:1 C420jpeg\n" + frames)
    flags = ("--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={video}")
    with launched(tool("chromium"), *flags, "--deny-permission-prompts") as own:
        yield own


def y4m_frame(image):
    luma, *chroma = image.convert("YCbCr").split()
    return b"FRAME\n" + luma.tobytes() + b"".join(plane.reduce(2).tobytes() for plane in chroma)


@pytest.fixture
def app(browser, site):
    """A phone's tab. Every test also checks that the page throws nothing, and asks only its own server."""
    phone = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
    with serving(site) as url, browser.new_context(**phone) as context:
        own = App(context.new_page(), site, url)
        yield own
        assert own.errors == []
        assert [request for request in own.requests if not request.startswith(f"GET {url}")] == []
        assert own.blocked() == []
