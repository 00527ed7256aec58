#!/bin/sh
# The suite on the simulated driver's profiles of other machines; see tests/sim/machines.c.
# Each profile runs the files that its differences from an H100 can affect. A case that needs what
# the machine lacks says so itself, and is skipped. MACHINES='NAME...' selects profiles.
. tests/portability/lib/portability.sh

features='machines_features.c'
copies='copies.c fills.c transfers.c memory_batches.c tensor_copies.c'
memory='memory_default.c memory_kinds.c memory_managed.c memory_pools.c memory_register.c
    memory_values.c memory_virtual.c graph_memory.c'
devices='machines_two_devices.c contexts.c devices.c tensor_order.c'
launches='launch.c launch_attributes.c kernel_demands.c kernel_queries.c tensor_maps.c'
code='code.c code_images.c launch_compiled.c link_inputs.c'
sharing='ipc_descriptors.c ipc_imports.c ipc_without_descriptors.c system_checkpoints.c'

# A selection also matches the files whose names end in it, and these are about something else.
namesakes='--exclude core_graph_copies.c --exclude waits_code.c'

# These repeat one thing thousands of times, and the default profile runs them.
slow='--exclude large_random_layouts --exclude _survives_each --exclude _survive_each'

# run_on MACHINE FILES [VARIABLE=VALUE...]
# The lists are split into words on purpose.
# shellcheck disable=SC2086
run_on() {
    machine=$1 files=$2
    shift 2
    case " ${MACHINES:-$machine} " in *" $machine "*) ;; *) return ;; esac
    relay "$machine" env SIM_MACHINE="$machine" LD_LIBRARY_PATH="$build/sim" "$@" \
        "$build/tests" $features $files $namesakes $slow
}

# run_with_cuda_12 PACKAGE MACHINE FILES: a CUDA 12 driver loads nothing that CUDA 13 has compiled.
run_with_cuda_12() {
    has_neighbour "$1" || return
    wheels=$neighbour/nvidia
    run_on "$2" "$3" CUDA_CORE_NVRTC="$wheels/cuda_nvrtc" CUDA_CORE_NVJITLINK="$wheels/nvjitlink" \
        CUDA_CORE_NVVM="$wheels/cuda_nvcc"
}

run_on two-gpus "$devices $copies $memory"
run_on two-gpus-no-peers "$devices $copies"
run_on wsl2 "$memory $copies $sharing $launches"
run_on wddm "$memory $copies $sharing"
run_with_cuda_12 cuda-12.0 pascal "$memory $copies $launches safety_order.c system_green.c"
run_with_cuda_12 cuda-12.9 jetson "$memory $copies $sharing $launches"
run_on blackwell "$launches $code tensor_copies.c system_green.c"
# A Jetson has too few SMs for these cases, which a CUDA 12 driver's green streams can affect.
run_on h100 system_green.c SIM_DRIVER_VERSION=12090
finish
