# The Vulkan module, libtaruca-vulkan.so, wherever Vulkan's headers and glslc are found.
option(TARUCA_VULKAN "Build the Vulkan back end, if its tools are there" ON)
if(NOT TARUCA_VULKAN)
    return()
endif()
find_package(Vulkan 1.3.208 QUIET)
if(NOT Vulkan_FOUND OR NOT Vulkan_GLSLC_EXECUTABLE)
    message(STATUS "No Vulkan back end: it needs libvulkan-dev and glslc")
    return()
endif()

set(shader_sources ${PROJECT_SOURCE_DIR}/src/backends/vulkan/shaders)
set(shader_outputs ${PROJECT_BINARY_DIR}/shaders)
set(glslc ${Vulkan_GLSLC_EXECUTABLE} --target-env=vulkan1.2 -O -Werror -I${PROJECT_SOURCE_DIR}/src)
file(MAKE_DIRECTORY ${shader_outputs})

function(can_compile result source)
    execute_process(COMMAND ${glslc} -O0 ${ARGN} -o ${shader_outputs}/trial.spv ${shader_sources}/${source}.comp
        RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
    string(COMPARE EQUAL "${status}" 0 works)
    set(${result} ${works} PARENT_SCOPE)
endfunction()

can_compile(knows_addresses keep_rows)
if(NOT knows_addresses)
    message(WARNING "No Vulkan back end: ${Vulkan_GLSLC_EXECUTABLE} cannot compile its shaders")
    return()
endif()

# Compiles shaders/SOURCE.comp, with any further flags, for shader_code(NAME).
macro(add_shader name source)
    set(output ${shader_outputs}/${name}.inc)
    add_custom_command(OUTPUT ${output} DEPFILE ${output}.d DEPENDS ${shader_sources}/${source}.comp
        COMMAND ${glslc} ${ARGN} -mfmt=c -MD -MF ${output}.d -o ${output} ${shader_sources}/${source}.comp)
    list(APPEND compiled_shaders ${output})
    string(APPEND shader_cases "    static const uint32_t ${name}[] =\n#include \"${name}.inc\"\n    ;\n"
        "    if (name == \"${name}\") return ${name};\n")
endmacro()

file(GLOB shaders CONFIGURE_DEPENDS RELATIVE ${shader_sources} ${shader_sources}/*.comp)
list(TRANSFORM shaders REPLACE .comp$ "")
list(REMOVE_ITEM shaders matmul_matrices)
foreach(shader IN LISTS shaders)
    add_shader(${shader} ${shader})
endforeach()

# Metal has neither integer dot products nor integer matrices.
can_compile(knows_dots matmul_few -DINTEGER_DOT)
if(knows_dots AND NOT APPLE)
    add_shader(matmul_few_dots matmul_few -DINTEGER_DOT)
    add_shader(matmul_many_dots matmul_many -DINTEGER_DOT)
endif()

# Debian 12's compiler and headers are too old for cooperative matrices.
can_compile(knows_matrices matmul_matrices)
if(knows_matrices AND Vulkan_VERSION VERSION_GREATER_EQUAL 1.3.255 AND NOT APPLE)
    add_shader(matmul_matrices matmul_matrices)
    set(vulkan_definitions TARUCA_COOPERATIVE_MATRICES)
endif()

file(CONFIGURE OUTPUT ${shader_outputs}/shaders.cpp CONTENT [[
#include "backends/vulkan/shaders.h"

std::span<const uint32_t> taruca::vulkan::shader_code(std::string_view name) {
@shader_cases@    return {};
}
]] @ONLY)

file(GLOB vulkan_sources CONFIGURE_DEPENDS src/backends/vulkan/*.cpp)
add_library(taruca_vulkan MODULE ${vulkan_sources} ${shader_outputs}/shaders.cpp ${compiled_shaders})
target_include_directories(taruca_vulkan PRIVATE ${shader_outputs})
target_compile_options(taruca_vulkan PRIVATE ${warm_options})
target_compile_definitions(taruca_vulkan PRIVATE ${vulkan_definitions})
target_link_libraries(taruca_vulkan PRIVATE taruca_gpu Vulkan::Vulkan)
target_link_options(taruca_vulkan PRIVATE ${module_link_options})
set_target_properties(taruca_vulkan PROPERTIES OUTPUT_NAME taruca-vulkan)
add_dependencies(taruca taruca_vulkan)
add_dependencies(taruca_library taruca_vulkan)
taruca_install_module(taruca_vulkan vulkan)

# tests/e2e/test_vulkan.py runs these, with the drivers and layers that they need.
if(TARUCA_TESTS)
    add_executable(test_vulkan tests/backends/vulkan/vulkan_test.cpp)
    target_link_libraries(test_vulkan PRIVATE test_support taruca_tools Vulkan::Headers)
    add_library(small_card_layer MODULE tests/backends/vulkan/small_card_layer.cpp)
    target_link_libraries(small_card_layer PRIVATE Vulkan::Headers)
    add_dependencies(test_vulkan taruca_vulkan small_card_layer)
    add_executable(vulkan_counts EXCLUDE_FROM_ALL bench/vulkan_counts.cpp $<TARGET_OBJECTS:taruca_vulkan>)
    target_link_libraries(vulkan_counts PRIVATE taruca_gpu Vulkan::Vulkan)
endif()
