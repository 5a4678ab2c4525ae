# The back ends and their cases alone, which need no library that would have to be built for Arm.
cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(taruca_arm LANGUAGES CXX)

set(TARUCA_WARNINGS_AS_ERRORS ON)
include(../../cmake/compiler.cmake)

# Private names differ only within a part, so each compiles as one file.
add_library(taruca_cpu STATIC)
set_target_properties(taruca_cpu PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(part base os os/posix os/linux tensor plan backends/cpu backends/reference tools/cases)
    file(GLOB sources CONFIGURE_DEPENDS ${repository}/src/${part}/*.cpp)
    # These need the higher parts, or more libraries.
    list(FILTER sources EXCLUDE REGEX "/(json|draw_cases|support_table).cpp$")
    string(REGEX REPLACE "^os/.*" os name ${part})
    cmake_path(GET name FILENAME name)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
    target_sources(taruca_cpu PRIVATE ${sources})
endforeach()
include(../../cmake/kernels.cmake)

# The host's include folder would hide Arm's C library, so fmt's headers get a folder of their own.
file(CREATE_LINK /usr/include/fmt ${CMAKE_BINARY_DIR}/fmt SYMBOLIC)
target_include_directories(taruca_cpu PUBLIC ${repository}/src ${repository}/tests)
target_include_directories(taruca_cpu SYSTEM PUBLIC ${CMAKE_BINARY_DIR})

add_executable(test_neon main.cpp)
target_link_libraries(test_neon PRIVATE taruca_cpu)
# Unoptimised, this one file keeps fmt's functions for the others, which then need not compile them.
target_compile_definitions(test_neon PRIVATE FMT_HEADER_ONLY)
target_compile_options(test_neon PRIVATE -O0)
