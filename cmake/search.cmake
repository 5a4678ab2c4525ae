# The quantizer's search is compiled again for wider vectors. fit_blocks.cpp chooses among the copies.
function(taruca_search name)
    add_library(search_${name} OBJECT src/quant/fit_search.cpp src/quant/add_products.cpp)
    target_include_directories(search_${name} PRIVATE src)
    target_compile_definitions(search_${name} PRIVATE TARUCA_WIDE_SEARCH)
    target_compile_options(search_${name} PRIVATE ${ARGN})
    target_sources(taruca_quant PRIVATE $<TARGET_OBJECTS:search_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    taruca_search(avx2 -mavx2)
    taruca_search(avx512 -mavx512f -mavx512dq)
endif()
