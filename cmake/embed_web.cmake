# A script for web.cmake. Gathers `sources` in `folder`, joins `libraries` into one script there, and writes
# `output`, the definition of web_files().
file(REMOVE_RECURSE ${folder})
file(COPY ${sources} DESTINATION ${folder})
file(TOUCH ${folder}/libraries.js)
foreach(library IN LISTS libraries)
    file(READ ${library} text)
    string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" text "${text}")
    file(APPEND ${folder}/libraries.js "${text}\n;\n")
endforeach()

set(type.css "text/css; charset=utf-8")
set(type.html "text/html; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

set(entries "")
file(GLOB names RELATIVE ${folder} ${folder}/*)
foreach(name IN LISTS names)
    cmake_path(GET name EXTENSION LAST_ONLY extension)
    string(REGEX REPLACE "^/index.html$" "/" path /${name})
    # A string of escapes compiles far faster than a list of numbers.
    file(READ ${folder}/${name} bytes HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
    string(APPEND entries "        {\"${path}\", \"${type${extension}}\", \"${bytes}\"sv},\n")
endforeach()

file(WRITE ${output} "#include \"server/web_files.h\"

std::span<const taruca::WebFile> taruca::web_files() {
    using namespace std::string_view_literals;
    static constexpr WebFile files[] = {
${entries}    };
    return files;
}
")
