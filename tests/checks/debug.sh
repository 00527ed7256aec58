#!/bin/sh
# The debug build's checks can fail, a release build has none of them, and the library keeps its
# counts and its globals where it says that it does.
. tests/checks/lib/check.sh
build=$(cd "${1:?usage: tests/checks/debug.sh BUILD}" && pwd) || exit 2
export LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
nm=$($CC -print-prog-name=nm)
aborted=134 assertion_text='broke its own rule'
# shellcheck disable=SC3045
ulimit -c 0 2>/dev/null

# ---- Rules that are checked while the program runs ----

# build_probe OUTPUT FLAG...
build_probe() {
    output=$1
    shift
    c11 -DCUCOREI_DEBUG "$@" tests/checks/debug/probe.c -o "$output" -pthread -ldl -lm
}

# notices RULE STATUS TEXT COMMAND...: the probe says nothing of that while it keeps the rule, and
# ends with that status and text when it breaks it.
notices() (
    rule=$1 wanted=$2 text=$3
    shift 3
    said=$("$@" "$rule" keep 2>&1) || { echo "it fails though the rule is kept: $said" && return 1; }
    case $said in *"$text"*) echo "it complains though the rule is kept: $said" && return 1 ;; esac
    prints "$wanted" "$text" "$@" "$rule" break
)

# aborts RULE PART_OF_THE_ASSERTION
aborts() {
    notices "$1" $aborted "$assertion_text: " "$scratch/probe" &&
        prints $aborted "$2" "$scratch/probe" "$1" break
}

check 'the probe builds' build_probe "$scratch/probe"
check 'taking locks out of order aborts' aborts order cucorei_rank_innermost
check 'taking two locks of one rank aborts' aborts same-rank cucorei_rank_innermost
check 'a callback under a lock aborts' aborts callback cucorei_me.locks
check 'CUCOREI_ASSERT_HELD aborts under another lock' aborts held asserted
check 'CUCOREI_ASSERT_CURRENT aborts outside the scope' aborts current cucore_context_handle
check 'taking a lock that outlasts driver calls in a stream call aborts' aborts stream-call in_stream_call
check 'a gap between the pieces of a segment aborts' aborts arena 'segment->size'
check 'a peak that has stopped recurring goes' notices swing 0 'the peak has gone' "$scratch/probe"
check 'the threads of copies rest for longer while they keep losing time' \
    notices rest 0 'a rest is 64 times the loss' "$scratch/probe"
check 'a stale release is logged and harms nothing' \
    notices stale-release 0 'is not a live object' "$scratch/probe"

# Some versions of the sanitizer cannot start where the kernel spreads mappings very widely.
with_asan() (
    export ASAN_OPTIONS=detect_leaks=0:symbolize=0:exitcode=9
    $fixed_addresses "$@"
)

has_asan() {
    echo 'int main(void) { return 0; }' | c11 -fsanitize=address -x c - -o "$scratch/empty" &&
        with_asan "$scratch/empty"
}

asan_reports_a_freed_read() {
    build_probe "$scratch/asan_probe" -fsanitize=address &&
        notices freed-read 9 use-after-poison with_asan "$scratch/asan_probe"
}

if has_asan >/dev/null 2>&1; then
    check 'AddressSanitizer reports reading a freed object' asan_reports_a_freed_read
else
    skip 'AddressSanitizer reports reading a freed object' "$CC has no AddressSanitizer"
fi

# ---- Rules that are checked before it runs ----

only_what_fits_a_slot_compiles() {
    c11 -fsyntax-only "$@" -DEXCESS=0 tests/checks/debug/slot.c &&
        prints 1 negative c11 -fsyntax-only "$@" -DEXCESS=1 tests/checks/debug/slot.c
}

check 'a type too large for its slot does not compile' only_what_fits_a_slot_compiles
check 'nor does it in a debug build' only_what_fits_a_slot_compiles -DCUCOREI_DEBUG

# It is not optimised, so nothing is gone merely for being unused. Without position-independent
# code, a constant table of pointers is read-only data, and so is not taken for a variable.
release=$scratch/release.o
check 'a release build compiles' c11 -fno-pic -c tests/implementation.c -o "$release"

only_a_debug_build_has_assertions() {
    for text in "$assertion_text" cucorei_rank_innermost; do
        grep -qF "$text" "$scratch/probe" || { echo "the debug build lacks \"$text\"" && return 1; }
        grep -qF "$text" "$release"
        [ $? -eq 1 ] || { echo "the release build has \"$text\"" && return 1; }
    done
}

check 'a release build has no assertions' only_a_debug_build_has_assertions

# Compilers name a function's static variable "host.1" or "function.host".
has_only_the_known_variables() {
    "$nm" "$release" | awk '$(NF - 1) ~ /^[bBCdDgGsSvV]$/ { print $NF }' |
        sed -e 's/\.[0-9]*$//' -e 's/.*\.//' | sort >"$scratch/variables"
    # The second and third lines are what the driver layer writes once, when it loads a library.
    # The fourth is the inspect layer's, of which the core must know nothing.
    printf '%s\n' cucorei_globals cucorei_me host \
        cucorei_cu cucorei_driver cucorei_nvml cucorei_nvtx \
        cucorei_tools cucorei_nvrtc cucorei_nvrtc_version cucorei_nvjitlink cucorei_nvvm \
        cucorei_cupti cucorei_activity cucorei_profiling cucorei_validation cucorei_warning_count |
        sort | diff - "$scratch/variables"
}

check 'all other global state is in cucorei_globals' has_only_the_known_variables

# Under other names the two fields break every file that uses them, however it spells that use.
only_two_files_touch_the_counts() {
    cp -R src "$scratch/renamed" || return 1
    for file in base/internal.h base/counts.c base/slots.c; do
        case $file in
        *.h) within='/^struct cucorei_object [{]/,/^[}]/' ;;
        *) within= ;;
        esac
        sed -E "${within}s/\\<(counts|counter)\\>/private_\\1/g" "src/$file" >"$scratch/renamed/$file"
    done
    grep -q 'private_counts;' "$scratch/renamed/base/internal.h" &&
        grep -q 'private_counter;' "$scratch/renamed/base/internal.h" ||
        { echo 'the fields were not found in struct cucorei_object' && return 1; }
    for flavour in -DCUCOREI_DEBUG -UCUCOREI_DEBUG; do
        c11 -fsyntax-only $flavour -DCUDA_CORE_IMPLEMENTATION -x c "$scratch/renamed/cuda_core.in" ||
            return 1
    done
}

check 'only counts.c and slots.c touch the counts' only_two_files_touch_the_counts
finish
