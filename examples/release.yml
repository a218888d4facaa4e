# For a repository with recipe.toml, photos/labels.csv, signing.pub, the last release in released/,
# and an asd-edge wheel in vendor/. Keep the photos in a private repository.
name: Release the model
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "$(echo vendor/asd_edge-*.whl)[build]"
      - name: Build and gate
        run: asd-convert build recipe.toml --data photos/labels.csv -o out/model.asd --junit out/gate.xml --summary out/gate.md
      - name: Compare with the last release
        run: asd-convert compare released/model.asd out/model.asd --data photos/labels.csv --junit out/compare.xml --summary out/compare.md
      - name: Evaluate
        run: asd-convert evaluate out/model.asd --data photos/labels.csv --strict --report out/report.html
      - name: Sign
        env:
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
        run: |
          asd-convert sign out/model.asd --key <(printenv SIGNING_KEY)
          asd-run doctor out/model.asd --trusted-key signing.pub
      - name: Summarise
        if: always()
        run: cat out/*.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v5
        if: always()
        with:
          name: release
          path: out/
