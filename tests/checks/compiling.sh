#!/bin/sh
# What compiling does to the process, and sources that take seconds: CUB, and the C++ headers.
. tests/checks/lib/check.sh
simulator=$(cd "$1/sim" && pwd) || exit 2

set -e
c11 -O0 tests/checks/compilers/host.c -o "$scratch/host" -pthread -ldl
cd "$scratch"
echo '__global__ void k() {}' >empty.cu
set +e

if ! ./host compile empty.cu >/dev/null; then
    lacking compiling 'there is no NVRTC'
    finish
fi

check 'signal handlers and limits are as they were' ./host settings
check 'a link does not start the driver' env LD_LIBRARY_PATH="$simulator:${LD_LIBRARY_PATH:-}" ./host link

mkdir locales
if localedef -i de_DE -f ISO-8859-1 locales/de_DE 2>/dev/null; then
    check 'a decimal comma changes no constant' \
        env LOCPATH="$scratch/locales" LD_LIBRARY_PATH="$simulator:${LD_LIBRARY_PATH:-}" ./host locale
else
    lacking 'a decimal comma' 'localedef cannot make de_DE'
fi

# The program's clock is ahead, so that these headers count as old and get shortcuts.
printf '#include "v.h"\nstatic_assert(V == 1, "stale");\n' >v.cu
echo '#define V 1' >v.h && touch -t 200001010000 v.h
export CUDA_CORE_CACHE_DIR=cache
check 'CUDA_CORE_CACHE_DIR turns the cache on' prints 0 'miss hit' ./host compile v.cu v.cu
cp v.h copy.h && mv copy.h v.h && touch -t 200001010000 v.h
check 'a header that is replaced by its like still hits' prints 0 hit ./host compile v.cu
rm -r cache && ./host compile v.cu >/dev/null
echo '#define V 2' >v.h && touch -t 200001010000 v.h
check 'one that is changed but keeps its size and time does not' prints 1 stale ./host compile v.cu

cat >sort.cu <<'END'
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#include <cub/block/block_radix_sort.cuh>
static_assert(std::is_signed<std::int8_t>::value && std::numeric_limits<uint8_t>::max() == 255, "");
using namespace std;
__global__ void k(int *x) {
    x[0] = sqrt((float)move(x[1]));
    using Sort = cub::BlockRadixSort<int, 128, 1>;
    __shared__ Sort::TempStorage room;
    int items[1] = {x[threadIdx.x]};
    Sort(room).Sort(items);
    std::swap(x[threadIdx.x], items[0]);
}
END
check 'CUB compiles on a stack of 64 KiB, and is cached' prints 0 'miss hit' ./host compile sort.cu sort.cu
unset CUDA_CORE_CACHE_DIR
printf '#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap map) {}\n' >map.cu
check 'cuda.h names CUtensorMap' ./host compile map.cu

# Holding the lock of the first slot stands for another process that is compiling there.
echo '#include <stdint.h>' >pch.cu
mkdir pch && PCH_DIR=pch ./host compile pch.cu >/dev/null
if lock=$(ls pch/*/0.lock 2>/dev/null) && command -v flock >/dev/null; then
    check 'a second process gets its own precompiled headers' \
        prints 0 '/1/' flock "$lock" env PCH_DIR=pch ./host compile pch.cu
    check 'and uses them again' prints 0 'using precompiled' env PCH_DIR=pch ./host compile pch.cu pch.cu
else
    skip 'sharing pch_dir' 'it needs NVRTC 12.8 and flock'
fi
finish
