#!/bin/bash
# The work of action.yml. Its inputs arrive as variables, so that none of them is read as shell code.
set -euo pipefail
if [[ $COMMAND != check && $COMMAND != scan ]]; then
    echo "The input 'command' must be check or scan." >&2
    exit 2
fi
environment="$RUNNER_TEMP/bisect-ort" # of its own, so that the job's ONNX Runtime is not overwritten
# setup-python's Linux builds find their libpython only in the hosted runners' tool cache, unless they are told where.
libraries="$(dirname "$(dirname "$BASE_PYTHON")")/lib"
if compgen -G "$libraries/libpython*.so*" >/dev/null; then
    export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
"$BASE_PYTHON" -m venv "$environment"
python="$environment/bin/python"
[ -e "$python" ] || python="$environment/Scripts/python.exe"
"$python" -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"

words=(--overwrite)
while IFS= read -r line; do
    line=${line%$'\r'}
    [ -z "$line" ] || words+=("$line")
done <<<"$ARGUMENTS"$'\n'"$PATHS"
# An option may be given only once, so one among the arguments takes the place of the action's own.
unless_given() {
    local word
    for word in "${words[@]}"; do
        [[ $word != "$1" && $word != "$1="* ]] || return 0
    done
    words=("$1" "$2" "${words[@]}")
}
unless_given --out bisect-ort-check
unless_given --junit bisect-ort-check/junit.xml
[ -z "$EP" ] || unless_given --ep "$EP"
exec "$python" -m bisect_ort "$COMMAND" "${words[@]}"
