# The library taruca_web holds the chat page: web/, and four libraries from the system's packages or from npm.
# build/web is the page as it is served.
set(web_folder ${PROJECT_BINARY_DIR}/web)
set(script_folders ${PROJECT_BINARY_DIR}/node_modules)
foreach(prefix IN LISTS CMAKE_PREFIX_PATH CMAKE_SYSTEM_PREFIX_PATH)
    list(APPEND script_folders ${prefix}/share/javascript ${prefix}/share/nodejs)
endforeach()
find_file(TARUCA_MARKED marked.min.js PATHS ${script_folders} PATH_SUFFIXES marked DOC "marked 4")
find_file(TARUCA_DOMPURIFY purify.min.js PATHS ${script_folders} PATH_SUFFIXES dompurify/dist DOC "DOMPurify")
find_file(TARUCA_KATEX katex.min.js PATHS ${script_folders} PATH_SUFFIXES katex katex/dist DOC "KaTeX")
find_path(TARUCA_PRISM prism-core.min.js PATHS ${script_folders} PATH_SUFFIXES prismjs/components
    DOC "Prism's components folder")

# Each language comes after those that it builds on.
set(prism_parts core markup css clike javascript typescript jsx tsx c cpp csharp java kotlin scala swift go rust zig
    python ruby markup-templating php perl lua r julia haskell ocaml elixir dart bash shell-session powershell batch
    sql json yaml toml ini latex diff docker makefile cmake nginx glsl graphql fortran matlab nasm)

if(TARUCA_MARKED AND TARUCA_DOMPURIFY AND TARUCA_KATEX AND TARUCA_PRISM)
    list(TRANSFORM prism_parts REPLACE ".+" "${TARUCA_PRISM}/prism-\\0.min.js")
    set(web_libraries ${TARUCA_MARKED} ${TARUCA_DOMPURIFY} ${TARUCA_KATEX} ${prism_parts})
else()
    message(WARNING "The chat page will show replies as plain text. For Markdown, install npm or the packages "
        "that ./start names, or set TARUCA_KATEX, TARUCA_MARKED, TARUCA_DOMPURIFY and TARUCA_PRISM.")
endif()

file(GLOB web_sources CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
add_custom_command(OUTPUT web_files.cpp
    COMMAND ${CMAKE_COMMAND} "-Dsources=${web_sources}" "-Dlibraries=${web_libraries}" -Dfolder=${web_folder}
        -Doutput=web_files.cpp -P ${CMAKE_CURRENT_LIST_DIR}/embed_web.cmake
    DEPENDS ${web_sources} ${web_libraries} ${CMAKE_CURRENT_LIST_DIR}/embed_web.cmake
    VERBATIM)
add_library(taruca_web STATIC web_files.cpp)
target_include_directories(taruca_web PUBLIC src)
set_target_properties(taruca_web PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # nothing here for clang-tidy
