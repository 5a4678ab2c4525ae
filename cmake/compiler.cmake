cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH repository)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
    message(FATAL_ERROR "Taruca needs g++ 12 or later, or clang. Set CXX, and configure a fresh folder.")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The program and libtaruca.so share their objects. Nothing in them can be interposed, so calls still inline.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT APPLE)
    add_compile_options(-fno-semantic-interposition)
endif()

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Asserts stay on: they are cheap, and none is in an inner loop.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

# Most of a file's time goes to the library's headers and templates, so each target's files compile as one.
# Their private names must therefore differ.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile each target's files as one")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Only the loops that run for each weight, token or byte repay -O2, which takes twice as long to compile.
set(warm_options -O1)  # for what runs once for a model, a request or a step
set(cold_options -Og)  # for what only passes things on

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # With relative paths, two checkouts share their cache entries.
    add_compile_options(-fmacro-prefix-map=${repository}/=)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${repository} ${CCACHE})
endif()

# The compiler may not fuse a multiply and an add on its own: results must not depend on its choices.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-sign-compare)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # g++ 12 reports overlaps in correct std::string code (its bug 105329).
    add_compile_options(-Wno-restrict)
    # It takes the files of a unity build for headers.
    add_compile_options(-Wno-subobject-linkage)
    if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
        # It suspects any reference that comes through a temporary view, such as a request's Field.
        add_compile_options(-Wno-dangling-reference)
    endif()
endif()
if(TARUCA_WARNINGS_AS_ERRORS)
    add_compile_options(-Werror)
endif()
if(TARUCA_SANITIZERS)
    set(checks -fsanitize=${TARUCA_SANITIZERS} -fno-sanitize-recover=all)
    # The vector kernels would take longest to compile and run, so they go unchecked. The scalar ones share their source.
    set(unchecked kernels_avx2 kernels_avxvnni kernels_avx512 kernels_armv8 kernels_neon search_avx2 search_avx512)
    set(cold_options -O0)
    if(TARUCA_SANITIZERS STREQUAL thread)
        list(APPEND unchecked kernels_scalar)
        set(warm_options -O0)
    else()
        # The library's assertions bound spans into mapped memory, which has no red zones. A null pointer faults anyway.
        list(APPEND checks -D_GLIBCXX_ASSERTIONS -fno-sanitize=null,vptr,function,object-size
            -fsanitize-ignorelist=${repository}/cmake/sanitizer-ignorelist.txt)
    endif()
    # Without debug information, the two sanitizer builds share the unchecked objects through ccache.
    set(is_unchecked "$<IN_LIST:$<TARGET_PROPERTY:NAME>,${unchecked}>")
    add_compile_options(-g1 -O1 "$<${is_unchecked}:-g0>" "$<$<NOT:${is_unchecked}>:${checks}>")
    add_compile_definitions(TARUCA_SANITIZED)
    add_link_options(-fsanitize=${TARUCA_SANITIZERS})
endif()
if(TARUCA_FUZZERS)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()
