#!/bin/sh
# Each CUDA_CORE_NO_* switch leaves its layer out, and what remains builds without a warning.
. tests/checks/lib/check.sh

cat >"$scratch/main.c" <<'PROGRAM'
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

int main(void) {
    cucore_buffer *buffer;
    if (cucore_buffer_create(cucore_mr_host(), 64, NULL, &buffer) != CUCORE_OK) return 1;
    cucore_kernel *volatile none = NULL;
    if (cucore_launch(NULL, none, cucore_cover(1), CUCORE_ARGS(buffer, 1)) == CUCORE_OK) return 1;
    cucore_release(buffer);
    return cucore_shutdown() != 0;
}
PROGRAM

# exports FUNCTION: whether the program that was built last has it.
exports() {
    nm "$scratch/program" | grep -qw "$1"
}

lacks() {
    exports cucore_launch && ! exports "$1"
}

layers='COMPILE:cucore_code_compile IPC:cucore_buffer_to_ipc TENSOR:cucore_view_copy
    GRAPH:cucore_graph_launch GRAPHICS:cucore_array_create SYSTEM:cucore_system_get_readings
    INSPECT:cucore_profile_create'

check 'with no switch' build_and_run c11 "$scratch/main.c"
for layer in $layers; do check "it has ${layer#*:}" exports "${layer#*:}"; done

all=
for layer in $layers; do
    switch=-DCUDA_CORE_NO_${layer%:*}
    all="$all $switch"
    check "$switch" build_and_run c11 "$switch" "$scratch/main.c"
    check "$switch leaves ${layer#*:} out" lacks "${layer#*:}"
    check "$switch, static in C++" cxx11 "$switch" -DCUDA_CORE_STATIC -fsyntax-only "$scratch/main.c"
done
for CC in gcc clang; do
    # shellcheck disable=SC2086
    check "$CC: all switches, optimised and static" build_and_run c11 -O2 $all -DCUDA_CORE_STATIC "$scratch/main.c"
done
finish
