# Gives cuda_core::cuda_core and cuda_core_embed_kernels, and builds nothing. Tests and examples are
# built by the Makefile.
cmake_minimum_required(VERSION 3.15...3.25)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_BINARY_DIR)
  message(FATAL_ERROR "This would overwrite the Makefile. Use: cmake -S . -B build/cmake")
endif()

file(STRINGS cuda_core.h version REGEX "^#define CUCORE_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(cuda_core VERSION ${version} LANGUAGES C)

# Laid out as when installed. On the include path, this folder would hide upstream's dlpack/dlpack.h.
set(headers "${PROJECT_BINARY_DIR}/include")
configure_file(cuda_core.h "${headers}/cuda_core.h" COPYONLY)
configure_file(dlpack/cuda_core_python.h "${headers}/cuda_core/cuda_core_python.h" COPYONLY)
configure_file(dlpack/dlpack.h "${headers}/cuda_core/dlpack.h" COPYONLY)

# Imported, as find_package gives it, so that a library which links to it can be exported.
find_package(Threads REQUIRED)
add_library(cuda_core::cuda_core INTERFACE IMPORTED GLOBAL)
target_include_directories(cuda_core::cuda_core INTERFACE "${headers}")
target_link_libraries(cuda_core::cuda_core INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

include(packaging/cuda_core_embed_kernels.cmake)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(CUDA_CORE_INSTALL "Install cuda_core.h and its package files" ${is_top_level})
if(CUDA_CORE_INSTALL)
  configure_file(packaging/cuda_core-config-version.cmake.in cuda_core-config-version.cmake @ONLY)
  # The prefix is known only then: `cmake --install` can change it.
  install(CODE "
    set(PROJECT_VERSION ${PROJECT_VERSION})
    get_filename_component(PC_PREFIX \"\${CMAKE_INSTALL_PREFIX}/\" ABSOLUTE)
    string(REGEX REPLACE [[([ \"'#])]] [[\\\\\\1]] PC_PREFIX \"\${PC_PREFIX}\")
    configure_file([[${PROJECT_SOURCE_DIR}/packaging/cuda_core.pc.in]]
                   [[${PROJECT_BINARY_DIR}/cuda_core.pc]] @ONLY)")
  install(DIRECTORY "${headers}/" DESTINATION include)
  install(FILES "${PROJECT_BINARY_DIR}/cuda_core.pc" DESTINATION share/pkgconfig)
  install(PROGRAMS packaging/cuda_core_embed_kernels DESTINATION bin)
  install(FILES packaging/cuda_core-config.cmake
                packaging/cuda_core_embed_kernels.cmake
                "${PROJECT_BINARY_DIR}/cuda_core-config-version.cmake"
          DESTINATION share/cmake/cuda_core)
endif()
