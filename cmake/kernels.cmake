# The CPU kernels are one source, compiled for each instruction set. instruction_set.cpp chooses among them.
function(taruca_kernels name vector_bytes)
    add_library(kernels_${name} OBJECT ${repository}/src/backends/cpu/kernels/kernels.cpp)
    target_include_directories(kernels_${name} PRIVATE ${repository}/src)
    target_compile_definitions(kernels_${name} PRIVATE
        TARUCA_ISA=${name} TARUCA_ISA_${name} TARUCA_VECTOR_BYTES=${vector_bytes})
    target_compile_options(kernels_${name} PRIVATE -fno-math-errno ${ARGN})
    target_sources(taruca_cpu PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

taruca_kernels(scalar 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    taruca_kernels(avx2 32 -mavx2 -mfma -mf16c)
    taruca_kernels(avxvnni 32 -mavx2 -mfma -mf16c -mavxvnni)
    taruca_kernels(avx512 64 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    taruca_kernels(armv8 16)
    taruca_kernels(neon 16 $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8.2-a+dotprod>)  # every Mac has it
endif()

# Transposing a model's blocks as it loads needs the vectoriser.
set_source_files_properties(${repository}/src/backends/cpu/packing.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(TARGET test_cpu)
    # Its emulation of AMX passes wide vectors, but only to itself.
    target_compile_options(test_cpu PRIVATE -Wno-psabi)
endif()
