# libtaruca-mpi.so, which the program loads only under mpirun.
# g++ 12 turns the ranks' sums into vector code only at -O3.
set_source_files_properties(src/distributed/peers.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(TARGET test_distributed)
    # Linked in, it is what the test finds under NCCL's name.
    add_library(mock_nccl SHARED tests/distributed/mock/nccl.cpp)
    set_target_properties(mock_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY mock)
    target_link_libraries(test_distributed PRIVATE -Wl,--no-as-needed mock_nccl)
endif()

pkg_check_modules(open_mpi QUIET IMPORTED_TARGET ompi-c)
if(NOT open_mpi_FOUND OR CMAKE_CROSSCOMPILING)
    message(STATUS "Open MPI was not found, so this build cannot run under mpirun")
    return()
endif()
add_library(taruca-mpi MODULE src/distributed/mpi/module.cpp)
target_include_directories(taruca-mpi PRIVATE src)
target_compile_definitions(taruca-mpi PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(taruca-mpi PRIVATE PkgConfig::open_mpi)
add_dependencies(taruca taruca-mpi)
taruca_install_module(taruca-mpi mpi)
