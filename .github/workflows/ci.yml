name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default. The GPU check is rehearsed on the first.
          python-version: |
            3.12
            3.15
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: .ci/run
