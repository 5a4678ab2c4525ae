# The CUDA module, libtaruca-cuda.so, and the tests that run its kernels on the host.
option(TARUCA_CUDA "Build and install the CUDA back end with the rest" OFF)
set(TARUCA_CUDA_ARCHITECTURES "80;86;89;90;120" CACHE STRING "The cards to compile for. The driver adapts the oldest to others")
set(cuda_kernels ${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels/kernels.cpp)

if(TARUCA_TESTS)
    find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)
    # A library of its own, since tests are not optimised.
    add_library(cuda_emulator OBJECT ${cuda_kernels} tests/backends/cuda/emulator.cpp tests/backends/cuda/emulated_device.cpp)
    target_include_directories(cuda_emulator PUBLIC tests)
    target_compile_options(cuda_emulator PRIVATE -O1 -fno-strict-aliasing)
    set_source_files_properties(tests/backends/cuda/emulator.cpp PROPERTIES COMPILE_OPTIONS -O3)
    target_compile_definitions(cuda_emulator PRIVATE _GLIBCXX_ASSERTIONS)
    target_link_libraries(cuda_emulator PUBLIC taruca_gpu Boost::context)
    add_executable(test_cuda tests/backends/cuda/cuda_test.cpp tests/backends/cuda/coverage_test.cpp)
    target_link_libraries(test_cuda PRIVATE test_support cuda_emulator taruca_tools)
    add_test(NAME cuda COMMAND test_cuda --gtest_brief=1)
endif()

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
    if(TARUCA_CUDA)
        message(WARNING "No CUDA back end: it needs nvcc from NVIDIA's CUDA Toolkit, version 12 or later")
    endif()
    return()
endif()

# nvcc compiles this one file, and is called directly: CMake 3.25 cannot ask it for C++20. The host's flags say
# why nothing may be fused. A card that is newer than nvcc gets earlier code, for its driver to adapt.
set(nvcc_flags --x=cu -std=c++20 -O2 --fmad=false --expt-relaxed-constexpr --threads 0 -Xcompiler=-fPIC)
if(TARUCA_WARNINGS_AS_ERRORS)
    list(APPEND nvcc_flags --Werror=all-warnings)
endif()
execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known_cards)
foreach(card IN LISTS TARUCA_CUDA_ARCHITECTURES)
    if(NOT known_cards MATCHES "sm_${card}\n")
        set(card 80)
    endif()
    # Hopper's code has wgmma, which no other card knows, so it cannot be the one to adapt.
    if(card EQUAL 90)
        set(card 90a)
    else()
        list(APPEND adaptable ${card})
    endif()
    list(APPEND nvcc_flags -gencode=arch=compute_${card},code=sm_${card})
endforeach()
# A driver adapts code only to later cards, so the newest would be no use to those between, such as sm_100.
if(adaptable)
    list(SORT adaptable COMPARE NATURAL)
    list(GET adaptable 0 oldest)
    list(APPEND nvcc_flags -gencode=arch=compute_${oldest},code=compute_${oldest})
endif()
list(APPEND nvcc_flags -Xfatbin=-compress-all)
list(REMOVE_DUPLICATES nvcc_flags)
set(cuda_object ${PROJECT_BINARY_DIR}/cuda_kernels.o)
add_custom_command(OUTPUT ${cuda_object} DEPENDS ${cuda_kernels} DEPFILE ${cuda_object}.d VERBATIM
    COMMENT "Compiling the CUDA kernels"
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} -I${PROJECT_SOURCE_DIR}/src -MD -MF ${cuda_object}.d
        -c ${cuda_kernels} -o ${cuda_object})

# The target exists even when it is not built, so that clang-tidy finds its files.
file(GLOB cuda_sources CONFIGURE_DEPENDS src/backends/cuda/*.cpp)
add_library(taruca_cuda MODULE ${cuda_sources} ${cuda_object})
target_link_libraries(taruca_cuda PRIVATE taruca_gpu CUDA::cudart_static)
target_link_options(taruca_cuda PRIVATE ${module_link_options})
set_target_properties(taruca_cuda PROPERTIES OUTPUT_NAME taruca-cuda)
if(TARUCA_TESTS)
    # The same module on a mock of CUDA's runtime, for tests/e2e/test_cuda.py. It needs only CUDA's headers.
    add_library(mock_cuda MODULE ${cuda_sources} tests/backends/cuda/mock_runtime.cpp)
    target_link_libraries(mock_cuda PRIVATE cuda_emulator CUDA::toolkit)
    target_link_options(mock_cuda PRIVATE ${module_link_options})
endif()
if(NOT TARUCA_CUDA)
    set_target_properties(taruca_cuda PROPERTIES EXCLUDE_FROM_ALL ON)
else()
    taruca_install_module(taruca_cuda cuda)
endif()
