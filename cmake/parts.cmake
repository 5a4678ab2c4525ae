# taruca_part(text/jinja [WARM|COLD] [TEST_WITH LIBRARIES...] USES LIBRARIES...) builds, from what the folders hold:
#   src/text/jinja/**.cpp          the library taruca_jinja
#   tests/text/jinja/*_test.cpp    the program test_jinja, with any other sources there but fuzzers
#   tests/text/jinja/X_fuzzer.cpp  the program fuzz_X
# compiler.cmake says what WARM and COLD are for. A subfolder named for a system counts only on that system.
if(WIN32)
    set(systems windows)
    set(other_systems posix|linux|macos)
elseif(APPLE)
    set(systems posix macos)
    set(other_systems linux|windows)
else()
    set(systems posix linux)
    set(other_systems macos|windows)
endif()

function(taruca_part folder)
    cmake_parse_arguments(PARSE_ARGV 1 part "WARM;COLD" "" "USES;TEST_WITH")
    cmake_path(GET folder FILENAME name)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/src/${folder}/(.*/)?(${other_systems})/[^/]*$")
    # Other targets have these.
    list(FILTER sources EXCLUDE REGEX "/(kernels/kernels|mpi/module|cli/main).cpp$")
    add_library(taruca_${name} STATIC ${sources})
    target_include_directories(taruca_${name} PUBLIC src)
    target_link_libraries(taruca_${name} PUBLIC ${part_USES})
    if(part_COLD)
        target_compile_options(taruca_${name} PRIVATE ${cold_options})
    elseif(part_WARM)
        target_compile_options(taruca_${name} PRIVATE ${warm_options})
    else()
        set_property(GLOBAL APPEND PROPERTY hot_objects $<TARGET_OBJECTS:taruca_${name}>)
    endif()

    list(TRANSFORM systems REPLACE ".+" "tests/${folder}/\\0/*.cpp" OUTPUT_VARIABLE of_this_system)
    file(GLOB tests CONFIGURE_DEPENDS tests/${folder}/*_test.cpp ${of_this_system})
    if(TARUCA_TESTS AND tests)
        file(GLOB tests CONFIGURE_DEPENDS tests/${folder}/*.cpp ${of_this_system})
        list(FILTER tests EXCLUDE REGEX _fuzzer.cpp$)
        add_executable(test_${name} ${tests} ${program_resources})
        target_link_libraries(test_${name} PRIVATE test_support taruca_${name} ${part_TEST_WITH})
        add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    endif()

    file(GLOB fuzzers CONFIGURE_DEPENDS tests/${folder}/*_fuzzer.cpp)
    if(TARUCA_FUZZERS)
        foreach(source IN LISTS fuzzers)
            string(REGEX REPLACE ".*/(.*)_fuzzer.cpp" "fuzz_\\1" fuzzer ${source})
            add_executable(${fuzzer} ${source})
            target_include_directories(${fuzzer} PRIVATE tests)
            target_link_libraries(${fuzzer} PRIVATE taruca_${name} -fsanitize=fuzzer)
        endforeach()
    endif()
endfunction()

# A module holds its own copy of the parts that it uses. On a Mac those stay visible: libc++ tells an exception's type
# by the address of its description, so the module must share the program's.
if(NOT APPLE)
    set(module_link_options LINKER:--as-needed,--no-undefined,--exclude-libs=ALL)
endif()

# Each module is a Debian package of its own, so that the main one needs none of their libraries.
function(taruca_install_module target name)
    if(SKBUILD)
        install(TARGETS ${target} DESTINATION taruca)
    else()
        install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/taruca COMPONENT ${name})
    endif()
endfunction()
