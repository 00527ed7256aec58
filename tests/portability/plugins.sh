#!/bin/sh
# Two plug-ins, each with a static copy of the library, pass tensors and streams both ways on the
# simulated driver. Then one is unloaded, before a thread that used it ends, a fork, and the exit.
. tests/portability/lib/portability.sh
sources=tests/portability/plugins

has_cxx || { lacking plug-ins 'no C++ compiler; set CXX' && finish; }
c11 -shared -fPIC $sources/plugin.c -o "$scratch/c.so" -pthread -ldl || exit
cxx11 -shared -fPIC $sources/plugin.c -o "$scratch/c++.so" -pthread -ldl || exit
c11 $sources/host.c -o "$scratch/host" -pthread -ldl || exit

host() {
    LD_LIBRARY_PATH=$build/sim timeout 60 "$scratch/host" "$scratch/$1.so" "$scratch/$2.so" "$3"
}

for scenario in orderly abruptly captured; do
    check "the C plug-in leaves, $scenario" host c c++ $scenario
    check "the C++ plug-in leaves, $scenario" host c++ c $scenario
done
finish
