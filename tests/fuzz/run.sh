#!/bin/sh
# usage: tests/fuzz/run.sh FUZZER SECONDS TARGET...
fuzzer=$1 seconds=$2 folder=$(dirname "$1")
shift 2
# The sanitizers of clang 14 cannot start where the kernel spreads mappings very widely.
launcher='env'
if setarch -R true 2>/dev/null; then launcher='setarch -R'; fi
for target; do
    log=$folder/$target.log
    mkdir -p "$folder/$target"
    if ! FUZZ_TARGET=$target $launcher "$fuzzer" "$folder/$target" -max_total_time="$seconds" \
        -timeout=20 -max_len=4096 -len_control=0 -dict=tests/fuzz/words.dict \
        -artifact_prefix="$folder/$target-" >"$log" 2>&1; then
        tail -n 60 "$log"
        echo "FAIL fuzz $target; to repeat it: FUZZ_TARGET=$target $fuzzer $folder/$target-*"
        exit 1
    fi
    echo "ok   fuzz $target: $(tail -n 1 "$log")"
done
