"""The named errors. Each message is one line that gives the cause and the remedy."""


class AsdError(Exception):
    """The base of every error that asd-edge raises on purpose."""


class PhotoError(AsdError):
    """A photo is missing, damaged, too large or in a form that cannot be read."""


class BundleError(AsdError):
    """A bundle is missing, damaged, too large or from a newer release."""


class SignatureError(BundleError):
    """A bundle is not signed by a trusted key, or a key cannot be read."""


class EngineError(AsdError):
    """The inference engine is missing, or cannot compute this bundle correctly."""


class CameraError(AsdError):
    """A camera or video cannot be opened, or was lost."""


def brief(error: BaseException) -> str:
    """Another library's error, short enough to quote in one line."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split())[:200] or type(error).__name__
