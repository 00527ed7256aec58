#!/bin/sh
# The implementation before and after other people's headers.
. tests/portability/lib/portability.sh

# in_order COMPILER STANDARD FIRST SECOND FLAG...
in_order() (
    printf '#include <%s>\n' "$3" "$4" $units/user.c >"$scratch/unit"
    compiler=$1 standard=$2
    shift 4
    strict "$compiler" "$standard" -fsyntax-only -DCUDA_CORE_IMPLEMENTATION "$@" "$scratch/unit"
)

# beside LABEL COMPILER HEADER FLAG...: both orders, in C and in C++.
beside() {
    label=$1 compiler=$2 header=$3
    shift 3
    for standard in c11 c++17; do
        check "$standard before $label" in_order "$compiler" $standard cuda_core.h "$header" "$@"
        check "$standard after $label" in_order "$compiler" $standard "$header" cuda_core.h "$@"
    done
}

# converts LABEL FLAG...: the converters run with no implementation.
converts() {
    label=$1
    shift
    for standard in c99 c++11; do
        check "$standard converters with $label" \
            build_and_run strict "$CC" $standard "$@" $units/converters.c
    done
}

beside tgmath.h "$CC" tgmath.h

for header in cuda.h cuda_runtime.h nvrtc.h; do
    if [ -f "$CUDA_HOME/include/$header" ]; then
        beside $header "$CC" $header -isystem "$CUDA_HOME/include"
    else
        lacking $header "it is not in $CUDA_HOME/include; set CUDA_HOME"
    fi
done

converts 'our dlpack.h'
for package in dlpack-0.8 dlpack-1.4; do
    has_neighbour $package || continue
    # Under another name, since ours is found first as dlpack/dlpack.h.
    beside $package "$CC" dlpack.h -isystem "$neighbour/include/dlpack"
    converts $package -O2 -isystem "$neighbour/include/dlpack" -include dlpack.h
done

mingw=x86_64-w64-mingw32
if has $mingw-gcc && has $mingw-g++; then
    beside windows.h $mingw-gcc windows.h
    beside 'windows.h with UNICODE' $mingw-gcc windows.h -DUNICODE -D_UNICODE
fi
finish
