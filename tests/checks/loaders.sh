#!/bin/sh
# Where the driver and NVRTC are found, and what is said when they are not, with mock libraries.
. tests/checks/lib/check.sh
build=${1:?usage: tests/checks/loaders.sh BUILD}
sources=tests/checks/loaders
root="$scratch/bibliothèques à côté"

# put FILE PATH
put() {
    mkdir -p "$(dirname "$root/$2")" && cp "$1" "$root/$2"
}

# put_nvrtc MAJOR FOLDER
put_nvrtc() {
    put "$scratch/nvrtc$1" "$2/libnvrtc.so.$1" &&
        put "$scratch/builtins$1" "$2/libnvrtc-builtins.so.$1.4"
}

# probe TARGET NAME=VALUE...: with nothing else in the environment.
probe() {
    target=$1
    shift
    env -i ONLY_UNDER="$root" "$@" "$scratch/probe" "$target"
}

# finds MAJOR FOLDER NAME=VALUE...
finds() {
    file=$2/libnvrtc.so.$1
    shift 2
    check "finds $file through ${1%%=*}" prints 0 "compiled by $root/$file" probe sm_90 "$@"
}

# refuses NAME MESSAGE TARGET NAME=VALUE...
refuses() {
    name=$1 message=$2
    shift 2
    check "$name" prints 1 "$message" probe "$@"
}

# compiles_as NAME TEXT NAME=VALUE...: for the simulated device, an sm_90.
compiles_as() {
    name=$1 text=$2
    shift 2
    check "$name" prints 0 "$text" probe device LD_LIBRARY_PATH="$root/sim" CUDA_HOME="$root/both" "$@"
}

set -e
c11 $sources/probe.c -o "$scratch/probe" -pthread -ldl
c11 -shared -fPIC $sources/stub.c -o "$scratch/stub"
for major in 11 12 13; do
    c11 -shared -fPIC -DMAJOR=$major $sources/nvrtc.c -o "$scratch/nvrtc$major" -ldl
    echo 'int builtins;' | c11 -shared -fPIC -Wl,-soname,libnvrtc-builtins.so.$major.4 -x c - \
        -o "$scratch/builtins$major"
done
packages=lib/python3.11/site-packages
wheel12=$packages/nvidia/cuda_nvrtc/lib wheel13=$packages/nvidia/cu13/lib
put_nvrtc 11 old
put_nvrtc 12 conda/lib
put_nvrtc 13 toolkit/lib64
put_nvrtc 12 both/lib64
put_nvrtc 13 both/lib64
put_nvrtc 12 env12/$wheel12
put_nvrtc 13 env13/$wheel13
put_nvrtc 13 home/.local/$wheel13
mkdir "$root/env13/bin"
put "$scratch/nvrtc13" alone/libnvrtc.so.13
put "$scratch/builtins13" other/libcuda.so.1
put LICENSE text/lib64/libnvrtc.so.13
put "$scratch/stub" stubs/libcuda.so.1
put "$build/sim/libcuda.so.1" sim/libcuda.so.1
set +e

refuses 'no driver' 'NO_DRIVER: no CUDA driver: libcuda.so.1 is not on' driver
refuses 'a library that is no driver' 'is not a CUDA driver' driver LD_LIBRARY_PATH="$root/other"
stub_message="NO_DRIVER: $root/stubs/libcuda.so.1 is the toolkit's stub"
refuses 'a mock stub' "$stub_message" driver LD_LIBRARY_PATH="$root/stubs"
if put "$CUDA_HOME/lib64/stubs/libcuda.so" stubs/libcuda.so.1 2>/dev/null; then
    refuses "the toolkit's stub" "$stub_message" driver LD_LIBRARY_PATH="$root/stubs"
else
    skip "the toolkit's stub" "there is none in $CUDA_HOME/lib64/stubs"
fi

finds 13 toolkit/lib64 LD_LIBRARY_PATH="$root/toolkit/lib64"
finds 12 conda/lib LD_LIBRARY_PATH="$root/conda/lib"
finds 13 toolkit/lib64 CUDA_HOME="$root/toolkit"
finds 13 toolkit/lib64 CUDA_PATH="$root/toolkit"
finds 12 conda/lib CONDA_PREFIX="$root/conda"
finds 12 env12/$wheel12 VIRTUAL_ENV="$root/env12"
finds 13 env13/$wheel13 VIRTUAL_ENV="$root/env13"
finds 13 env13/$wheel13 CONDA_PREFIX="$root/env13"
finds 12 env12/$wheel12 PYTHONPATH="$root/absent::$root/env12/$packages"
finds 13 home/.local/$wheel13 HOME="$root/home"
finds 13 env13/bin/../$wheel13 PATH="$root/env13/bin"
finds 12 both/lib64 CUDA_CORE_NVRTC="$root/both/lib64/libnvrtc.so.12" CUDA_HOME="$root/toolkit"
finds 13 both/lib64 CUDA_CORE_NVRTC="$root/both/lib64"
finds 12 conda/lib CUDA_CORE_NVRTC="$root/conda"
finds 12 conda/lib CONFIG_NVRTC_PATH="$root/conda" CUDA_CORE_NVRTC="$root/toolkit"
finds 13 both/lib64 CUDA_PATH="$root/both" CUDA_HOME="$root/text"

# So the builtins were preloaded wherever it compiled above.
refuses 'no builtins' 'cannot open libnvrtc-builtins' sm_90 CUDA_CORE_NVRTC="$root/alone"
for file in old/libnvrtc.so.11 other/libcuda.so.1 text/lib64/libnvrtc.so.13; do
    refuses "$file is no NVRTC" "($root/$file would not do" sm_90 CUDA_CORE_NVRTC="$root/$file"
done
refuses 'a search names what it rejected' "$root/text/lib64/libnvrtc.so.13 would not do" sm_90 \
    CUDA_HOME="$root/text"
refuses 'a named path is the only one tried' "NO_COMPILER: no NVRTC at \"$root/absent\"" sm_90 \
    CUDA_CORE_NVRTC="$root/absent" CUDA_HOME="$root/toolkit"
for text in 'NO_COMPILER: no NVRTC' libnvrtc.so.12 CUDA_HOME 'pip install' CUDA_CORE_NVRTC; do
    refuses "with no NVRTC, the message has \"$text\"" "$text" sm_90
done

compiles_as 'a device that NVRTC knows gets a cubin' =sm_90
compiles_as 'a device newer than NVRTC gets PTX' =compute_80 NEWEST_ARCH=80
compiles_as 'a CUDA 13 driver gets NVRTC 13' libnvrtc.so.13 SIM_DRIVER_VERSION=13000
compiles_as 'a CUDA 12 driver gets NVRTC 12' libnvrtc.so.12 SIM_DRIVER_VERSION=12040
refuses 'a device older than NVRTC' 'UNSUPPORTED: NVRTC 13.4 cannot compile for a device as old' \
    device LD_LIBRARY_PATH="$root/sim" CUDA_HOME="$root/both" NEWEST_ARCH=120

# The suite's cases skip themselves without NVRTC. This is what keeps CI from missing that.
said=$("$scratch/probe" sm_90 2>&1)
case $?:$said in
0:*) pass 'the installed NVRTC' ;;
*NO_COMPILER*) lacking 'the installed NVRTC' 'none was found' ;;
*) fail 'the installed NVRTC' "$said" ;;
esac
finish
