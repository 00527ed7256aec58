#!/bin/sh
# usage: PREFIX=FOLDER DESTDIR=FOLDER packaging/install.sh install|uninstall VERSION
set -eu
cd "$(dirname "$0")/.."
action=$1 version=$2 root=$DESTDIR$PREFIX
umask 022

case $PREFIX in
'' | /*) ;;
*) echo "PREFIX must be an absolute path, not $PREFIX" >&2 && exit 2 ;;
esac

# Escaped once for pkg-config, and once more for the sed that fills it in.
pc_prefix=$(printf '%s\n' "$PREFIX" | sed -e "s/[ \"'#\\]/\\\\&/g" -e 's/[&|\]/\\&/g')

# each_file COMMAND: gives it each source and its folder under the prefix. Nothing goes into
# include/dlpack, which belongs to the DLPack project.
each_file() {
    "$1" cuda_core.h include
    "$1" dlpack/cuda_core_python.h include/cuda_core
    "$1" dlpack/dlpack.h include/cuda_core
    "$1" packaging/cuda_core.pc.in share/pkgconfig
    "$1" packaging/cuda_core-config.cmake share/cmake/cuda_core
    "$1" packaging/cuda_core-config-version.cmake.in share/cmake/cuda_core
    "$1" packaging/cuda_core_embed_kernels.cmake share/cmake/cuda_core
    "$1" packaging/cuda_core_embed_kernels bin
}

install_file() {
    target=$root/$2/$(basename "$1" .in)
    mkdir -p "$root/$2"
    rm -f "$target" # never write through a link
    case $1 in
    *.in) sed -e "s|@PROJECT_VERSION@|$version|" -e "s|@PC_PREFIX@|$pc_prefix|" "$1" ;;
    *) cat "$1" ;;
    esac >"$target"
    if [ "$2" = bin ]; then chmod +x "$target"; fi
    printf 'installed %s\n' "$target"
}

uninstall_file() {
    rm -f "$root/$2/$(basename "$1" .in)"
    case $2 in */cuda_core) rmdir "$root/$2" 2>/dev/null || true ;; esac
}

each_file "${action}_file"
