#!/bin/bash
# test.sh DIR [PYTEST ARGS]: runs the tests under the Windows Python of the rig in DIR.
# Each core gets a share of them and a Wine of its own. One Wine for all would spend its time on waking other cores.
# With ONE_WINE=1, a single Wine runs them all and may use every core.
set -euo pipefail
RIG=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
OUT=$(mktemp -d)
trap 'rm -rf "$OUT"' EXIT
read -ra CORES < <(python3 -c 'import os; print(*sorted(os.sched_getaffinity(0))[:4])')
if [ -n "${ONE_WINE-}" ]; then CORES=(""); fi

# on_core N ARGS: runs Windows Python there, and then ends that Wine.
on_core() (
    export WINPY_CORE=$1
    shift
    # Windows Python needs standard handles that Wine can wrap, which a pipe always is.
    exec 3> >(cat)
    reader=$!
    # When a worker is killed as it starts, Wine's console host can stay behind and hold the pipe open for ever.
    trap 'exec 3>&-; "$RIG/bin/winstop"; timeout 5 tail --pid $reader --follow /dev/null || kill $reader' EXIT
    "$RIG/bin/winpython" "$@" </dev/null >&3 2>&3 3>&-
)

shares=()
for number in "${!CORES[@]}"; do
    on_core "${CORES[number]}" -m pytest -p no:cacheprovider -rs -m "not extended" --quiet \
        --splits ${#CORES[@]} --group $((number + 1)) --splitting-algorithm least_duration "$@" >"$OUT/$number.log" &
    shares+=($!)
done
status=0
for number in "${!shares[@]}"; do
    wait "${shares[number]}" && code=0 || code=$?
    if [ "$code" != 0 ] && [ "$code,$((number > 0))" != 5,1 ]; then status=$code; fi  # 5: no test was left for it
    cat "$OUT/$number.log"
done
[ $status = 0 ] || exit $status

# The language of Windows is fixed when Wine starts a program, so no test can change it.
WINPY_LOCALE=zh_CN.UTF-8 on_core "${CORES[0]}" -m bisect_ort samples/dml_conv_transpose.onnx --ep dml --out "$OUT/chinese"
grep -q '80070057 \\u' "$OUT/chinese/report.json"
