# A user's project, which gets the library by the way that WAY names, from FROM. It passes ARGUMENTS
# to cuda_core_embed_kernels.
cmake_minimum_required(VERSION 3.15...3.25)
project(user C)
include(FetchContent)

if(WAY STREQUAL "find_package")
  find_package(cuda_core REQUIRED PATHS "${FROM}" NO_DEFAULT_PATH)
elseif(WAY STREQUAL "add_subdirectory")
  add_subdirectory("${FROM}" cuda_core)
else()
  FetchContent_Declare(cuda_core SOURCE_DIR "${FROM}")
  FetchContent_MakeAvailable(cuda_core)
endif()

add_executable(user main.c)
target_compile_options(user PRIVATE -Wall -Wextra -pedantic -Werror)
cuda_core_embed_kernels(user ${ARGUMENTS})
