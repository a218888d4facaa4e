"""What every layer uses: files, the cache, downloads, progress and checks."""
