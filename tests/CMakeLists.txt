find_package(GTest REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC taruca_os GTest::gtest_main)
# Tests spend their time in the libraries, and compile twice as fast unoptimised. Windows' assembler and linker
# are slow on all the functions that this leaves.
target_compile_options(test_support PUBLIC $<IF:$<PLATFORM_ID:Windows>,-Og,-O0>)
