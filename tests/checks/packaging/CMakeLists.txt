# A user's project, which gets the library by the way that WAY names, from FROM.
cmake_minimum_required(VERSION 3.15...3.25)
project(user C)
include(FetchContent)

if(WAY STREQUAL "find_package")
  find_package(cuda_core ${WANTED} REQUIRED PATHS "${FROM}" NO_DEFAULT_PATH)
  find_package(cuda_core REQUIRED)
elseif(WAY STREQUAL "add_subdirectory")
  add_subdirectory("${FROM}" cuda_core)
else()
  FetchContent_Declare(cuda_core ${WAY} "${FROM}")
  FetchContent_MakeAvailable(cuda_core)
endif()

add_executable(user main.c headers.c)
target_link_libraries(user PRIVATE cuda_core::cuda_core)
target_include_directories(user SYSTEM PRIVATE stubs)

add_library(wrapper INTERFACE)
target_link_libraries(wrapper INTERFACE cuda_core::cuda_core)
install(TARGETS wrapper EXPORT wrapper)
install(EXPORT wrapper DESTINATION wrapper)
