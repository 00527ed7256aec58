#!/bin/sh
# The ways in which cuda_core.h can be included and built, in C and in C++.
. tests/checks/lib/check.sh
sources=tests/checks/header

# write_unit LINE...: a program with these preprocessor lines, where a bare name is included.
write_unit() {
    for line; do
        case $line in '#'*) echo "$line" ;; *) echo "#include \"$line\"" ;; esac
    done >"$scratch/main.c"
    echo 'int main(int count, char **words) {
        (void)words;
        return count > 1 && cucore_device_count(&count) != CUCORE_OK;
    }' >>"$scratch/main.c"
}

# includes LINE...: that program must compile in each language.
includes() {
    write_unit "$@"
    for compile in $compilers; do
        check "$compile: $*" "$compile" -fsyntax-only "$scratch/main.c"
    done
}

c99() {
    c11 -std=c99 -pedantic "$@"
}

compilers='c99 c11'
if has_cxx; then compilers="$compilers cxx11"; else lacking C++ 'no C++ compiler; set CXX'; fi
implement='#define CUDA_CORE_IMPLEMENTATION'

includes cuda_core.h cuda_core.h
includes cuda_core.h "$implement" cuda_core.h cuda_core.h
includes "$implement" cuda_core.h dlpack/dlpack.h cuda_core.h
includes "$implement" dlpack/dlpack.h cuda_core.h

# With a second implementation in the program, any name that is not static clashes.
write_unit '#define CUDA_CORE_STATIC' "$implement" cuda_core.h
c11 -c tests/implementation.c -o "$scratch/implementation.o"
check 'CUDA_CORE_STATIC' build_and_run c11 "$scratch/main.c" "$scratch/implementation.o"

# With its own CUDA_CORE_API, C++ must still link to an implementation that was built as C.
if has_cxx; then
    for linkage in '__attribute__((visibility("default")))' extern 'extern "C"' \
        'extern "C" __attribute__((visibility("default")))'; do
        write_unit "#define CUDA_CORE_API $linkage" cuda_core.h
        check "CUDA_CORE_API as $linkage" \
            build_and_run cxx11 "$scratch/main.c" -x none "$scratch/implementation.o"
    done
    write_unit '#define CUDA_CORE_API static' "$implement" cuda_core.h
    check 'CUDA_CORE_API as static' cxx11 -Wno-unused-function -fsyntax-only "$scratch/main.c"
fi

# A program that has not included <unistd.h> or its like may use their names for itself.
write_unit "$implement" cuda_core.h
echo 'int pause, link, sync, lseek, creat, sem_init;' >>"$scratch/main.c"
check 'names of the system stay free' c11 -c "$scratch/main.c" -o "$scratch/free_names.o"

# Before glibc 2.34 these two were libraries of their own.
case $(getconf GNU_LIBC_VERSION 2>/dev/null) in
'glibc 2.'[12]? | 'glibc 2.3'[0-3]) libraries='-pthread -ldl' ;;
*) libraries= ;;
esac
write_unit "$implement" cuda_core.h
mkdir "$scratch/plain" "$scratch/empty" && cp "$joined" "$scratch/main.c" "$scratch/plain"
plain_cc() (
    unset CPATH C_INCLUDE_PATH LIBRARY_PATH
    # shellcheck disable=SC2086
    cd "$scratch/plain" && $CC main.c $libraries
)
check 'plain cc main.c' plain_cc

# Beside a driver that says when it is loaded.
run_plain() (
    cd "$scratch/empty" && HOME=$PWD LD_LIBRARY_PATH=$scratch ../plain/a.out "$@"
)
does_nothing() {
    said=$(run_plain 2>&1 && ls -A "$scratch/empty") && [ -z "$said" ] && return
    echo "$said"
    return 1
}
c11 -shared -fPIC tests/checks/loaders/stub.c -o "$scratch/libcuda.so.1"
check 'linking prints nothing, writes nothing and loads no driver' does_nothing
check 'the first call loads the driver' prints 1 'the stub was loaded' run_plain call

for compile in $compilers; do
    [ "$compile" = c99 ] && continue
    check "$compile: the fixed names" build_and_run "$compile" $sources/names.c -x none \
        "$scratch/implementation.o"
    check "$compile: CUCORE_ARGS" build_and_run "$compile" $sources/args.c -x none \
        "$scratch/implementation.o"
    for argument in buffer span '&view' texture surface 'CUCORE_BY_VALUE(pair)'; do
        check "$compile: $argument is an argument" \
            "$compile" -fsyntax-only -DARGUMENT="$argument" $sources/argument.c
    done
    # With warnings off, so that only a hard error counts.
    for argument in '&buffer' '&span' pair view stream '(const cucore_stream *)0' '(cucore_mr *)0' array const_array '&texture' '&surface' profile '(const cucore_profile *)0'; do
        check "$compile: $argument is no argument" \
            prints 1 error "$compile" -w -fsyntax-only -DARGUMENT="$argument" $sources/argument.c
    done
done

# names_cure CURE COMPILER FLAG: compiling fails in a screenful or two, which names the cure. Quoted
# lines of the header do not count, since they mention every cure.
names_cure() {
    said=$("$2" -fsyntax-only "$3" $sources/argument.c 2>&1) && return 1
    echo "$said"
    [ "$(echo "$said" | wc -l)" -le 70 ] && echo "$said" | grep -E ' (error|note): ' | grep -q "$1"
}

# refuses_struct COMPILER ARGUMENTS: with one error, which names the cure, and little around it.
refuses_struct() {
    said=$("$1" -fsyntax-only -DARGUMENTS="$2" $sources/argument.c 2>&1) && return 1
    echo "$said"
    [ "$(echo "$said" | wc -l)" -le 20 ] && [ "$(echo "$said" | grep -c ' error: ')" = 1 ] &&
        echo "$said" | grep -q ' error: .*pass a struct as CUCORE_BY_VALUE'
}

# warns_of_status COMPILER: only with the switch, not after a cast, and never of the library's code.
warns_of_status() {
    set -- "$1" -fsyntax-only $sources/ignored_status.c
    "$@" && prints 1 unused-result "$@" -DCUDA_CORE_NODISCARD &&
        "$@" -DCUDA_CORE_NODISCARD -DCUDA_CORE_IMPLEMENTATION -DON_PURPOSE -pedantic
}

check_cures() {
    for compile in c11 $(has_cxx && echo cxx11); do
        for arguments in 'CUCORE_ARGS(1, 2, 3, 4, 5, 6, 7, 8, pair)' 'CUCORE_ARGS(view, 1)' \
            'CUCORE_ARGS(CUCORE_ARG(1), pair)'; do
            check "$CC, $compile: $arguments names the cure" refuses_struct "$compile" "$arguments"
        done
        check "$CC, $compile: CUDA_CORE_NODISCARD" warns_of_status "$compile"
    done
    check "$CC: each kind of argument compiles" c11 -fsyntax-only $sources/args.c
    check "$CC: CUCORE_ARGS promotes no float" c11 -Wdouble-promotion -Wvla -fsyntax-only $sources/argument.c
    check "$CC: an empty list is CUCORE_NO_ARGS" names_cure CUCORE_NO_ARGS c11 '-DARGUMENTS=CUCORE_ARGS()'
    check "$CC: C99 needs cucore_args_of" names_cure cucore_args_of c99 -DARGUMENT=1
}

check_cures
if [ "$CC" != clang ] && command -v clang >/dev/null; then
    CC=clang CXX=clang++
    check_cures
fi
finish
