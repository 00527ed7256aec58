#!/bin/sh
# Shows that the tests can fail: takes one safety mechanism at a time out of a scratch copy of the
# header, and requires that a case which passes with the real header then fails.
#
#     sh tests/mutations.sh BUILD_DIR      after "make BUILD=BUILD_DIR suite"
#
# It uses the GPU, or with none the simulated driver. Give it the CC and CFLAGS of the build.
set -eu

[ $# -eq 1 ] || { echo "usage: sh tests/mutations.sh BUILD_DIR" >&2; exit 2; }
build=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

if ! "$build/has_gpu" >/dev/null; then
    export LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi

# By their sources, since the build folder may still have the objects of files that are gone.
set --
for source in tests/harness/*.c tests/cases/support.c tests/cases/safety_*.c; do
    set -- "$@" "$build/objects/${source%.c}.o"
done

# Prints the header with FUNCTION returning VALUE at once. Fails unless it is defined exactly once.
gut() {
    awk -v name="$1" -v value="$2" '
        /^(static|CUCOREI_SHARED) / && index($0, " " name "(") { in_signature = 1 }
        in_signature && /;$/ { in_signature = 0 }
        in_signature && /[{]$/ { $0 = $0 " return " value ";"; in_signature = 0; applied++ }
        { print }
        END { exit applied != 1 }
    ' cuda_core.h
}

complain() {
    echo "FAIL $1"
    failures=$((failures + 1))
}

while read -r function value case; do
    if ! "$build/tests" "$case" </dev/null | grep -x "ok   $case" >/dev/null; then
        complain "$case does not pass with the real header"
    elif ! gut "$function" "$value" >"$scratch/cuda_core.h"; then
        complain "the mutation of $function no longer applies"
    else
        # shellcheck disable=SC2086
        ${CC:-cc} -std=c11 ${CFLAGS:-} -O0 -w -I"$scratch" tests/implementation.c "$@" \
            -o "$scratch/tests" -pthread -ldl -lm
        if "$scratch/tests" "$case" </dev/null 2>&1 | grep -x "FAIL $case" >/dev/null; then
            echo "ok   without $function, $case fails"
        else
            complain "without $function, $case still passes"
        fi
    fi
done <<MUTATIONS
cucorei_tracked_gather_uses CUCORE_OK the_free_comes_after_work_on_another_stream
cucorei_tracked_await_birth CUCORE_OK work_on_another_stream_comes_after_the_allocation
cucorei_holdings_add CUCORE_OK a_graph_holds_any_number_of_buffers_once_each
cucorei_capture_mode_relax CUCOREI_MODE_UNCHANGED releasing_everything_breaks_no_capture_on_another_thread
MUTATIONS

[ "$failures" -eq 0 ]
