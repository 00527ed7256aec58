#!/bin/bash
# usage: tests/bench/build_cost.sh [RUNS]
# Prints what a release build of the header costs to compile with $CC, in processor time, and whether
# each ceiling is met. Each figure is the least of RUNS (3), or ten times as many for the short ones.
# It needs stb_image.h, from Debian's libstb-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."
runs=${1:-3}
read -ra compiler <<<"${CC:-cc}"
joined_folder=$(mktemp -d)
trap 'rm -rf "$joined_folder"' EXIT
sh tools/join.sh >"$joined_folder/cuda_core.h"

# milliseconds RUNS LINE...: to compile a file of those lines at -O2.
milliseconds() {
    local count=$1 least='' TIMEFORMAT='%3U %3S' user system took
    shift
    for ((; count > 0; count--)); do
        took=$({ time printf '%s\n' "$@" 'int answer(void) { return 42; }' |
            "${compiler[@]}" -O2 -I"$joined_folder" -c -x c - -o /dev/null 2>&3; } 3>&2 2>&1) || return
        read -r user system <<<"${took//[.,]/}"
        took=$((10#$user + 10#$system))
        if [[ -z $least ]] || ((took < least)); then least=$took; fi
    done
    echo "$least"
}

verdict() {
    if (($1 <= $2)); then echo met; else echo MISSED; fi
}

"${compiler[@]}" --version | sed -n 1p
bare=$(milliseconds $((10 * runs)) '')
declared=$(milliseconds $((10 * runs)) '#include <cuda_core.h>')
echo "declarations: $((declared - bare)) ms more than the $bare ms of a bare file;" \
    "at most 25 ms: $(verdict $((declared - bare)) 25)"

if ! echo '#include <stb/stb_image.h>' | "${compiler[@]}" -E -x c - >/dev/null 2>&1; then
    echo "implementation: left out, since there is no stb_image.h to compare it with"
    exit
fi
theirs=$(milliseconds "$runs" '#define STB_IMAGE_IMPLEMENTATION' '#include <stb/stb_image.h>')
ours=$(milliseconds "$runs" '#define CUDA_CORE_IMPLEMENTATION' '#include <cuda_core.h>')
ratio=$((100 * ours / theirs))
printf 'implementation: %d ms, %d.%02d times the %d ms of stb_image.h; at most 5 times: %s\n' \
    "$ours" $((ratio / 100)) $((ratio % 100)) "$theirs" "$(verdict "$ours" $((5 * theirs)))"
