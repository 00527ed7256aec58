# shellcheck shell=sh
# What each check sources. It is run from the repository's root as `sh tests/checks/NAME.sh BUILD`,
# works in $scratch, reports in the suite's format, and ends with `finish`.

: "${CC:=cc}" "${CXX:=c++}" "${CUDA_HOME:=/usr/local/cuda}" "${JOBS:=$(nproc)}"
scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
trap 'exit 2' HUP INT TERM
passes=0 failures=0 skips=0

# The checks are about the header that src/ gives now, whether or not `make header` has been run.
joined_folder=$scratch/joined
joined=$joined_folder/cuda_core.h
mkdir "$joined_folder" && sh tools/join.sh >"$joined" || exit 2

pass() {
    echo "ok   $1"
    passes=$((passes + 1))
}

# fail NAME DETAILS
fail() {
    printf '%s\n' "$2" | head -n 60
    printf 'FAIL %s\n' "$1"
    failures=$((failures + 1))
}

# skip NAME REASON
skip() {
    printf 'skip %s: %s\n' "$1" "$2"
    skips=$((skips + 1))
}

# note TEXT: shown even if all is well.
note() {
    echo "note $1"
}

# lacking NAME REASON: a skip for want of something that CI installs.
lacking() {
    if [ "${REQUIRE_TOOLKIT:-}" = 1 ]; then fail "$1" "$2 (REQUIRE_TOOLKIT=1)"; else skip "$@"; fi
}

finish() {
    echo "$passes passed, $failures failed, $skips skipped"
    exit $((failures > 0))
}

# check NAME COMMAND...: the command must succeed.
check() {
    name=$1
    shift
    if output=$("$@" 2>&1); then pass "$name"; else fail "$name" "$output"; fi
}

# prints STATUS TEXT COMMAND...: whether the command ends with that status, having printed the text.
prints() (
    wanted=$1 text=$2
    shift 2
    output=$("$@" 2>&1)
    status=$?
    case $status:$output in "$wanted":*"$text"*) return 0 ;; esac
    printf 'wanted status %s and "%s", got status %s and:\n%s\n' "$wanted" "$text" $status "$output"
    return 1
)

# simulated COMMAND...: runs it on the simulated driver in $build, which the caller has set. The
# machine's CUPTI is for the machine's driver.
simulated() {
    env CUDA_CORE_CUPTI=/nonexistent LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@"
}

# A prefix for a command that needs fixed addresses. It is empty where the system refuses them.
fixed_addresses=
if setarch -R true 2>/dev/null; then fixed_addresses='setarch -R'; fi

# In a file as long as the joined header, GCC's warning about indentation takes far longer than
# the parsing does. The Makefile's builds and tools/lint.sh keep that warning.
warnings='-Wall -Wextra -Wconversion -Wshadow -Wno-misleading-indentation -Werror'

# CC and CXX may be several words.
# shellcheck disable=SC2086
c11() {
    $CC -std=c11 $warnings -I"$joined_folder" -I. "$@"
}

# shellcheck disable=SC2086
cxx11() {
    $CXX -std=c++11 $warnings -I"$joined_folder" -I. -x c++ "$@"
}

has_cxx() {
    echo 'int main() {}' | cxx11 -fsyntax-only - 2>/dev/null
}

# build_and_run COMPILER ARGUMENT...
build_and_run() {
    "$@" -o "$scratch/program" -pthread -ldl && "$scratch/program"
}
