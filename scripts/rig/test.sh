#!/bin/bash
# test.sh DIR [PYTEST ARGS]: runs the tests under the Windows Python of the rig in DIR.
set -euo pipefail
RIG=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
OUT=$(mktemp -d)
trap '"$RIG/bin/winstop"; rm -rf "$OUT"' EXIT
# Windows Python needs standard handles that Wine can wrap, which a pipe always is.
"$RIG/bin/winpython" -m pytest --numprocesses 2 --dist worksteal -p no:cacheprovider -rs -m "not extended" "$@" \
    </dev/null 2>&1 | cat

# The language of Windows is fixed when Wine starts a program, so no test can change it.
WINPY_LOCALE=zh_CN.UTF-8 "$RIG/bin/winpython" -m bisect_ort samples/dml_conv_transpose.onnx --ep dml --out "$OUT/chinese" \
    </dev/null 2>&1 | cat
grep -q '80070057 \\u' "$OUT/chinese/report.json"
