# Gives the dependency cuda_core to a parent project, and builds nothing. Tests and examples are
# built by the Makefile.
project('cuda_core', 'c', version: '0.2.0', license: 'MIT', meson_version: '>= 0.54')

# The headers are laid out as when installed. On the include path, this folder would hide upstream's
# dlpack/dlpack.h.
subdir('packaging/meson')

cuda_core_dep = declare_dependency(
  include_directories: cuda_core_includes,
  dependencies: [
    dependency('threads'),
    meson.get_compiler('c').find_library('dl', required: false),
  ],
)
meson.override_dependency('cuda_core', cuda_core_dep)
