# For Windows 10 and later, with mingw-w64's g++.
enable_language(RC)
add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN)
# Or math.h would have its own expf, where src/os/windows/float_math.cpp has another.
add_compile_definitions(__CRT__NO_INLINE)
# g++ spills AVX registers with aligned moves, but does not align the stack for them on Windows (its bug 54412).
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wa,-muse-unaligned-vector-move,-mbig-obj>)
# Each binary holds its own C++ library, and has the stack that it would on Linux.
add_link_options(-static LINKER:--stack,8388608)
set(CMAKE_SHARED_MODULE_PREFIX "")
# See c_runtime.cpp and float_math.cpp in src/os/windows.
set(system_libraries ws2_32 mswsock synchronization -Wl,--undefined=__wrap_mbrtowc,--undefined=fmaf
    -Wl,--wrap=mbrtowc,--wrap=__imp__wstat64,--wrap=_wopendir,--wrap=_wreaddir,--wrap=_wclosedir,--wrap=sincosf)
set(program_resources src/os/windows/taruca.rc)
set_source_files_properties(${program_resources} PROPERTIES
    OBJECT_DEPENDS ${repository}/src/os/windows/taruca.manifest)
