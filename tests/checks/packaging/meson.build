# A user's project, which gets the library from subprojects/cuda_core.wrap.
project('user', 'c')

cuda_core = dependency('cuda_core', version: '== ' + get_option('wanted'), fallback: 'cuda_core')
executable(
  'user', 'main.c', 'headers.c',
  dependencies: cuda_core,
  c_args: ['-isystem', meson.current_source_dir() / 'stubs'],
)
