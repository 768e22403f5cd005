#!/bin/bash
# test.sh DIR [PYTEST ARGS]: runs the tests under the Windows Python of the rig in DIR.
set -euo pipefail
RIG=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
OUT=$(mktemp -d)

# Windows Python needs standard handles that Wine can wrap, which a pipe always is.
exec 3> >(cat)
READER=$!

# When a worker is killed as it starts, Wine's console host can stay behind and hold the pipe open for ever.
finish() {
    exec 3>&-
    "$RIG/bin/winstop"
    timeout 5 tail --pid "$READER" --follow /dev/null || kill "$READER"
    rm -rf "$OUT"
}
trap finish EXIT

winpython() {
    "$RIG/bin/winpython" "$@" </dev/null >&3 2>&3 3>&-
}

winpython -m pytest --numprocesses 2 --dist worksteal -p no:cacheprovider -rs -m "not extended" "$@"

# The language of Windows is fixed when Wine starts a program, so no test can change it.
WINPY_LOCALE=zh_CN.UTF-8 winpython -m bisect_ort samples/dml_conv_transpose.onnx --ep dml --out "$OUT/chinese"
grep -q '80070057 \\u' "$OUT/chinese/report.json"
