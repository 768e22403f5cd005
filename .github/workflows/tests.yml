name: Tests
on: [push, pull_request]
permissions:
  contents: read
jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, ubuntu-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python scripts/bootstrap.py test -m "not extended"
  action:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - id: check
        uses: ./
        continue-on-error: true
        with:
          paths: samples/relu_clip.onnx
          ep: cpu
      - name: The sample fails, and leaves a repro
        env:
          OUTCOME: ${{ steps.check.outcome }}
        run: test "$OUTCOME" = failure && test -f bisect-ort-check/relu_clip/repro.zip
