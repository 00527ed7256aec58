# Found by find_package(cuda_core). It holds no absolute path, so the prefix may be moved.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET cuda_core::cuda_core)
  get_filename_component(cuda_core_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  add_library(cuda_core::cuda_core INTERFACE IMPORTED)
  target_include_directories(cuda_core::cuda_core INTERFACE "${cuda_core_INCLUDE_DIR}")
  target_link_libraries(cuda_core::cuda_core INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
endif()

include("${CMAKE_CURRENT_LIST_DIR}/cuda_core_embed_kernels.cmake")
