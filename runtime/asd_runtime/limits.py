"""What the runtime refuses before spending time or memory on it, and how long it may overlook someone."""

MAX_PIXELS = 128_000_000
MAX_PHOTO_BYTES = 512 * 2**20
MAX_BUNDLE_BYTES = 2**30  # unpacked
MAX_BUNDLE_MEMBERS = 1024
MAX_MANIFEST_BYTES = 2**20
MAX_CROP_SIZE = 1024
DETECT_EVERY = 10  # frames between full searches, by default
