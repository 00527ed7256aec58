#!/bin/sh
# usage: tools/lint.sh [--format | STEP...]
# Runs the steps (header, format, layers, statements, python, warnings, tidy; by default all),
# or reformats the sources.
# File names here have no spaces, so lists of them are split on purpose.
# shellcheck disable=SC2046,SC2086
set -u
cd "$(dirname "$0")/.." || exit 2
strict='-Wall -Wextra -Wconversion -Wshadow -Werror'
cuda_include=${CUDA_HOME:-/usr/local/cuda}/include
nvml_include=${NVML_INCLUDE:-$cuda_include}

# sources SUFFIX_PATTERN FOLDER...: less those that are generated.
sources() {
    pattern=$1
    shift
    find "$@" -type f 2>/dev/null | grep -E "\.($pattern)\$" |
        grep -vx -e tests/kernels/kernels.h -e src/tensor/kernel_ptx.h | sort
}

c_files=$(sources 'c|h|cu' src dlpack examples tests)
python_files=$(sources py dlpack examples tests tools)
includes="-Itests/include -I. -Isrc -Itests/harness -isystem $cuda_include -isystem $nvml_include"
includes="$includes $(MAKEFLAGS='' make --silent --no-print-directory example-flags)"
if grep -q '<Python.h>' $c_files; then
    python_includes=$(python3-config --includes) || exit 2
    includes="$includes $(echo "$python_includes" | sed 's/-I/-isystem /g')"
fi

# The examples, less those that include a library which is not installed.
examples_here() {
    for example in $(sources c examples); do
        if grep '^#include <' "$example" | gcc -E $includes -x c - >/dev/null 2>&1; then
            echo "$example"
        else
            echo "$example is left out: a header that it needs is not installed" >&2
        fi
    done
}

# Runs the commands on standard input, one for each processor at a time, and prints those that fail. The analyzer's
# long trails are left out; run the printed command to see them.
in_parallel() {
    # shellcheck disable=SC2016
    tr '\n' '\0' | xargs -0 -n 1 -P "${JOBS:-$(nproc)}" sh -c '
        said=$(eval "$0" 2>&1) && exit
        case $0 in clang-tidy*) said=$(printf "%s\n" "$said" | grep -i "error:") ;; esac
        printf "failed: %s\n%s\n" "$0" "$said"
        exit 1'
}

lint_header() {
    sh tools/join.sh | cmp -s - cuda_core.h || { echo 'cuda_core.h is stale: run make header' && return 1; }
    sh tools/generate_kernel_ptx.sh --check
}

lint_format() {
    clang-format --dry-run -Werror $c_files
}

lint_layers() {
    sh tools/check_layers.sh
}

# The second run sees the code that is only for Windows.
lint_statements() {
    found=0
    sh tools/check_statements.sh tests/implementation.c $includes -DCUCOREI_DEBUG \
        -DCUDA_CORE_IMPLEMENTATION= -include dlpack/cuda_core_python.h || found=1
    if [ $found = 0 ] && command -v x86_64-w64-mingw32-gcc >/dev/null; then
        sh tools/check_statements.sh tests/implementation.c -Itests/include \
            --target=x86_64-w64-mingw32 || found=1
    fi
    return $found
}

# The warnings that only an optimiser finds are left to `make portability`.
lint_warnings() {
    for compiler in gcc clang; do
        for language in 'c -std=c11' 'c++ -std=c++11'; do
            echo "$compiler $strict -Itests/include -DCUCOREI_DEBUG -fsyntax-only -x $language tests/implementation.c"
        done
        # A header that is compiled alone leaves its static functions unused.
        alone="$compiler $strict -Wno-unused-function -DCUCOREI_DEBUG -std=c11 -fsyntax-only $includes"
        for file in $(sources 'c|h' src dlpack); do
            echo "echo 'typedef int not_empty;' | $alone -include $file -x c -"
        done
        for file in $(examples_here); do
            echo "$compiler $strict -std=c11 -fsyntax-only $includes $file"
        done
    done | in_parallel
}

# Prints the flag that keeps the implementation out of a program which uses only the public API. It
# is analysed in its own files, and need not be again for each example.
without_implementation() {
    case $1 in src/* | tests/checks/abi/* | tests/checks/nvml/* | tests/checks/cupti/*) return ;; esac
    grep -q cucorei_ "$1" || echo -DCUCOREI_IMPLEMENTED -DCUDA_CORE_API=extern
}

# Prints the flags that put before a .c of src/ all that precede it in cuda_core.in. The analyzer
# must see into the functions that a file calls, or it assumes that a failure can return success.
earlier_files() {
    case $1 in src/*.c) ;; *) return ;; esac
    sed -n -e "\\|\"${1#src/}\"|q" -e 's|^#include "\(.*\.c\)"|-include src/\1|p' src/cuda_core.in |
        tr '\n' ' '
}

# Prints the commands that check one file. Only the analyzer needs the earlier files, and the other
# checks would go through all of them again for each.
tidy_commands() {
    flags="-x c -std=c11 -DCUCOREI_DEBUG $includes $(without_implementation "$1")"
    case $1 in
    src/*.c)
        echo "clang-tidy --quiet '--checks=-clang-analyzer-*' $1 -- $flags"
        echo "clang-tidy --quiet '--checks=-bugprone-*,-performance-*,-portability-*' $1 -- $flags $(earlier_files "$1")"
        ;;
    *) echo "clang-tidy --quiet $1 -- $flags" ;;
    esac
}

# TIDY_ONLY may give a pattern for the paths to analyse.
lint_tidy() {
    for file in $({ sources 'c|h' src dlpack && examples_here && sources c tests; } | grep -E "${TIDY_ONLY:-.}"); do
        if [ ! -f "$cuda_include/cuda.h" ] && grep -q '<cuda.h>' "$file"; then
            echo "$file is left out: it needs cuda.h" >&2
        elif [ ! -f "$nvml_include/nvml.h" ] && grep -q '<nvml.h>' "$file"; then
            echo "$file is left out: it needs nvml.h" >&2
        elif [ ! -f "$cuda_include/cupti.h" ] && grep -q '<cupti.h>' "$file"; then
            echo "$file is left out: it needs cupti.h" >&2
        else
            tidy_commands "$file"
        fi
    done | in_parallel
}

lint_python() {
    [ -n "$python_files" ] || return 0
    typed=$(echo "$python_files" | grep -v '^tests/')
    {
        echo ruff check $python_files
        echo ruff format --check $python_files
        [ -z "$typed" ] || echo mypy --strict $typed
    } | in_parallel
}

if [ "${1:-}" = --format ]; then
    clang-format -i $c_files && { [ -z "$python_files" ] || ruff format $python_files; } || exit
    exec make --no-print-directory header
fi

[ $# -gt 0 ] || set -- header format layers statements python warnings tidy
status=0
for step; do
    if "lint_$step"; then echo "lint: $step is clean"; else echo "lint: $step FAILED" && status=1; fi
done
exit $status
