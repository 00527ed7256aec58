#!/bin/sh
# Every way to install the library, each tried by a user's project outside the checkout.
# Each folder has a space in its name.
. tests/checks/lib/check.sh
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD CFLAGS PREFIX DESTDIR PKG_CONFIG_PATH PKG_CONFIG_SYSROOT_DIR
unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
repository_root=$PWD checkout="$scratch/a checkout" user="$scratch/a user" prefix="$scratch/R&D's prefix"
version=$(sed -nE 's/^#define CUCORE_VERSION_(MAJOR|MINOR|PATCH) //p' "$joined" | paste -sd . -)
tarball="$scratch/a release/cuda_core-$version.tar.gz"
unpacked=${tarball%.tar.gz}

# has TOOL: or says that it is lacking.
has() {
    command -v "$1" >/dev/null && return
    lacking "with $1" "there is no $1"
    return 1
}

files_in() (
    cd "$1" && find . -type f | LC_ALL=C sort
)

# The ways to install are tried from a copy of the checkout, whose header is that of src/ as it is now.
copy_checkout() {
    make -s dist BUILD="$scratch/first" && mkdir "$checkout" &&
        tar -xzf "$scratch/first/"*.tar.gz -C "$checkout" --strip-components=1 && cp "$joined" "$checkout"
}

copy_checkout || exit 2
cp -R tests/checks/packaging "$user" && mkdir "$user/stubs" "$scratch/a release" && cd "$user" || exit 2
cat >headers.c <<'END'
#include <cuda_core/dlpack.h>
#if !__has_include(<cuda_core/cuda_core_python.h>)
#error "the Python adapter is missing"
#endif
#include <dlpack/dlpack.h>
upstream_type not_hidden;
END
mkdir stubs/dlpack && echo 'typedef int upstream_type;' >stubs/dlpack/dlpack.h

# ---- The tarball ----

unpack() {
    make -s -C "$checkout" dist BUILD="$scratch/dist" && mv "$scratch/dist/"* "$tarball" &&
        tar -xzf "$tarball" -C "${tarball%/*}"
}

has_every_tracked_file() {
    files_in "$unpacked" | cut -c 3- >"$scratch/shipped"
    # The index also lists a file whose removal has not been staged yet.
    git -C "$repository_root" ls-files --deleted >>"$scratch/shipped"
    git -C "$repository_root" ls-files >"$scratch/tracked" && ! grep -vxFf "$scratch/shipped" "$scratch/tracked"
}

check 'make dist' unpack
[ -d "$unpacked" ] || finish
if [ -e "$repository_root/.git" ] && command -v git >/dev/null; then
    check 'the tarball has every tracked file' has_every_tracked_file
fi
check 'make run in the tarball' make -s -C "$unpacked" run CC="$CC"
# Only planned, since it would run this script again.
check 'make test in the tarball lacks no file' make -n -C "$unpacked" test
rm -rf "$unpacked/build"

# ---- make install ----

staged_like_direct() {
    make -s -C "$unpacked" install PREFIX="$prefix" DESTDIR="$scratch/a stage" &&
        [ ! -e "$prefix" ] && (umask 077 && make -s -C "$checkout" install PREFIX="$prefix") &&
        diff -r "$prefix" "$scratch/a stage$prefix"
}

readable_by_all() {
    ! find "$prefix" ! -perm -044 | grep .
}

# Beside upstream's header, which must stay.
leaves_only_upstream() {
    root="$scratch/a stage$prefix"
    cp -R stubs/dlpack "$root/include" &&
        make -s -C "$unpacked" install PREFIX="$prefix" DESTDIR="$scratch/a stage" &&
        make -s -C "$unpacked" uninstall PREFIX="$prefix" DESTDIR="$scratch/a stage" &&
        diff -r stubs "$root/include" && ! find "$root" -name '*cuda_core*' | grep .
}

# with_pkg_config PREFIX
with_pkg_config() (
    export PKG_CONFIG_LIBDIR="$1/share/pkgconfig"
    pkg-config --exact-version="$version" cuda_core &&
        eval "\$CC main.c headers.c -isystem stubs $(pkg-config --cflags --libs cuda_core)" &&
        prints 0 "version $version:" ./a.out
)

check 'make install, with and without DESTDIR' staged_like_direct
check 'what is installed is readable whatever the umask' readable_by_all
check 'make uninstall' leaves_only_upstream
check 'a relative PREFIX is refused' prints 2 'absolute path' make -s -C "$unpacked" install PREFIX=here
if has pkg-config; then check 'pkg-config' with_pkg_config "$prefix"; fi
if has python3-config; then
    # shellcheck disable=SC2046
    check 'the installed Python adapter' $CC -fsyntax-only $(python3-config --includes) \
        -I"$prefix/include" -include cuda_core/cuda_core_python.h -x c /dev/null
fi

# ---- Meson ----

repository="$scratch/a repository"

# Of the tarball, so that it has what is not committed yet, and needs no .git here.
make_repository() {
    [ -d "$repository" ] && return
    cp -R "$unpacked" "$repository" && git -C "$repository" init -q &&
        git -C "$repository" symbolic-ref HEAD refs/heads/master && git -C "$repository" add . &&
        git -C "$repository" -c user.name=test -c user.email=test@example.com \
            -c commit.gpgsign=false commit -qm release
}

# The project asks for the header's version exactly, so this fails if meson.build has another.
with_meson() {
    make_repository && mkdir subprojects &&
        printf '[wrap-git]\nurl = file://%s\nrevision = master\n' "$repository" >subprojects/cuda_core.wrap &&
        meson setup --wrap-mode=forcefallback -Dwanted="$version" by_meson && ninja -C by_meson &&
        prints 0 "version $version:" by_meson/user
}

if has meson && has git; then check 'a Meson subproject from a git URL' with_meson; fi

# ---- CMake ----

has cmake || finish

# configure WAY FROM [WANTED_VERSION]
configure() {
    rm -rf built/_deps built/cuda_core
    cmake -S . -B built -U 'cuda_core*' -U 'CUDA_CORE*' -DWAY="$1" -DFROM="$2" -DWANTED="${3:-}"
}

with_cmake() {
    configure "$@" && cmake --build built --clean-first && prints 0 "version $version:" built/user
}

installs_nothing_of_ours() {
    cmake --install built --prefix "$scratch/a parent" && ! files_in "$scratch/a parent" | grep cuda_core
}

cmake_installs_the_same() {
    cmake -S "$unpacked" -B alone && cmake --build alone &&
        DESTDIR="$scratch/by cmake" cmake --install alone --prefix "$prefix" &&
        diff -r "$prefix" "$scratch/by cmake$prefix"
}

from_git() {
    make_repository && with_cmake GIT_REPOSITORY "file://$repository"
}

check 'cmake --install gives what make install does' cmake_installs_the_same
check 'find_package, in a prefix that was moved' with_cmake find_package "$scratch/by cmake$prefix"
for wanted in 0.0.1 "$version;EXACT" "0...$version"; do
    check "find_package takes $wanted" configure find_package "$prefix" "$wanted"
done
for wanted in 999 '0.0.1;EXACT' 0...0.0.1 "0...<$version"; do
    check "find_package refuses $wanted" \
        prints 1 "version: $version" configure find_package "$prefix" "$wanted"
done
check 'add_subdirectory' with_cmake add_subdirectory "$checkout"
check 'a parent project installs nothing of ours' installs_nothing_of_ours
check 'FetchContent of the tarball' with_cmake URL "$tarball"
if has git; then check 'FetchContent of a git URL' from_git; fi
check 'cmake spares the Makefile' prints 1 'overwrite the Makefile' cmake -S "$unpacked" -B "$unpacked"
finish
