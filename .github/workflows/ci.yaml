name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v6
      with: {persist-credentials: false}
    - run: rustup toolchain install "$(.ci/toolchain)" --profile minimal --component clippy,rustfmt
    # Root, for the tests with real containers, but with this user's toolchain. The harness fetches with conda.
    - run: sudo env "PATH=$PATH:$CONDA/condabin" "RUSTUP_HOME=$HOME/.rustup" .ci/run
