name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        script: [run, release]
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # .ci/release installs from this repository, which a shallow clone cannot serve.
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/${{ matrix.script }}
