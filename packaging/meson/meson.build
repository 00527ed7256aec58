# Meson copies a file only into the build folder that matches the current one, hence these folders.
configure_file(input: '../../cuda_core.h', output: 'cuda_core.h', copy: true)
subdir('cuda_core')
cuda_core_includes = include_directories('.')
