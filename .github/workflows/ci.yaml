name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    # The quota tests boot Debian's kernel, and the lab needs root.
    container:
      image: golang:1.26-bookworm
      options: --privileged --cgroupns=host
      # A container's own /dev has only the loop devices that existed when it started.
      volumes: ["/dev:/dev"]
    timeout-minutes: 90
    env:
      GOFLAGS: -buildvcs=false
    steps:
      - uses: actions/checkout@v4
        with:
          # make upgrade builds the last release from history.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$PWD"
      - run: make check-generated
      - run: make lint
      - run: make test
      - run: make race
      - run: make test-oldest
      - run: make e2e
      - run: make upgrade
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
