name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container: debian:12 # tools/test-packages.txt names its packages
    timeout-minutes: 90
    steps:
      # Without git, the checkout would be a plain folder, and .ci/run installs from a git URL.
      - run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/run
