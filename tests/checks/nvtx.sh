#!/bin/sh
# What a profiler is told: a mock one built on NVIDIA's headers and, where there is a GPU, CUPTI.
. tests/checks/lib/check.sh
build=${1:?usage: tests/checks/nvtx.sh BUILD}
sources=tests/checks/nvtx
include=$CUDA_HOME/include
tool=NVTX_INJECTION64_PATH=$scratch/tool.so
unset NVTX_INJECTION64_PATH TOOL

if [ ! -f "$include/nvtx3/nvToolsExt.h" ]; then
    lacking NVTX "no nvtx3/nvToolsExt.h in $include; set CUDA_HOME"
    finish
fi

# plays SCENE TEXT NAME=VALUE...: the probe must print just that, beside a driver that says when it
# is loaded. A second line is a sed script that puts words in place of handles.
plays() {
    scene=$1 wanted=$2
    shift 2
    env LD_LIBRARY_PATH="$scratch/stub" "$@" "$scratch/probe" "$scene" >"$scratch/said" 2>&1
    status=$?
    said=$(sed -n 1p "$scratch/said" | sed "$(sed 1d "$scratch/said")")
    [ "$status:${said% }" = "0:$wanted" ] && return
    printf 'wanted: %s\ngot:    %s\nstatus: %s\n' "$wanted" "$(cat "$scratch/said")" $status
    return 1
}

set -e
mkdir "$scratch/stub"
c11 -shared -fPIC tests/checks/loaders/stub.c -o "$scratch/stub/libcuda.so.1"
c11 -shared -fPIC -isystem "$include" $sources/tool.c -o "$scratch/tool.so"
echo 'int nothing;' | c11 -shared -fPIC -x c - -o "$scratch/other.so"
c11 -c tests/implementation.c -o "$scratch/implementation.o"
c11 -isystem "$include" $sources/probe.c $sources/copy.c "$scratch/implementation.o" \
    -o "$scratch/probe" -pthread -ldl
set +e

nothing='id=0 profiled=0'
check 'no profiler' plays ranges "$nothing"
for path in '' "$scratch/absent.so" "$scratch/other.so"; do
    check "\"${path##*/}\" is no profiler" plays ranges "$nothing" NVTX_INJECTION64_PATH="$path"
done
check 'a profiler that declines' plays ranges "attach $nothing" "$tool" TOOL=declines
check 'one that wants only marks' plays ranges 'attach mark(here) id=0 profiled=1' "$tool" TOOL=marks
check 'ranges and marks' plays ranges \
    'attach push(100%s%n) start(load) mark(here) pop end(5000000000) id=5000000000 profiled=1' "$tool"
check 'NULL names' plays nameless 'attach push() start() mark()' "$tool"
check 'threads wait for one start-up' plays threads 'attach mark(t) mark(t) mark(t) mark(t)' "$tool"
check 'a forked child is silent' plays forks 'attach mark(first) mark(parent)' "$tool"
check "beside NVIDIA's NVTX and a second copy" plays neighbours \
    'attach mark(theirs) attach mark(ours) attach mark(copy) mark(theirs) mark(ours)' "$tool"

check 'labels name the handles' plays labels \
    'attach context(C,c1) stream(S,s1) event(E,e1) context(C,c2) stream(S,s2) event(E,)' \
    "$tool" LD_LIBRARY_PATH="$build/sim"
check 'labels with no profiler' plays labels '' LD_LIBRARY_PATH="$build/sim"

for root in "$CUDA_HOME/extras/CUPTI" "$CUDA_HOME"; do
    [ -f "$root/lib64/libcupti.so" ] && break
done
cupti=$root/lib64/libcupti.so
if [ ! -f "$cupti" ] || [ ! -f "$root/include/cupti.h" ]; then
    skip CUPTI "there is no libcupti.so with its cupti.h under $CUDA_HOME"
    finish
fi
check "CUPTI's client builds" c11 -isystem "$include" -isystem "$root/include" $sources/cupti.c \
    "$scratch/implementation.o" "$cupti" -Wl,-rpath,"$root/lib64" -o "$scratch/cupti" -pthread -ldl
if ! why=$("$build/has_gpu" 2>&1); then
    skip CUPTI "$why"
    finish
fi
NVTX_INJECTION64_PATH=$cupti "$scratch/cupti" >"$scratch/records" 2>&1
case $? in
0)
    for record in 'range(frame)' end 'mark(ready)' 'stream(upload)' 'stream(physics)'; do
        check "CUPTI records $record" prints 0 "$record" cat "$scratch/records"
    done
    ;;
77) skip CUPTI "$(tail -n 1 "$scratch/records")" ;;
*) fail CUPTI "$(cat "$scratch/records")" ;;
esac
finish
