#include "server/static_files.h"

#include "base/error.h"
#include "base/units.h"
#include "os/file.h"
#include "server/web_files.h"

namespace taruca {
namespace {

constexpr uint64_t max_static_bytes = 256 << 20;

constexpr std::pair<std::string_view, std::string_view> types_by_extension[] = {
    {".html .htm", "text/html; charset=utf-8"},
    {".js .mjs", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".txt .md", "text/plain; charset=utf-8"},
    {".json .map .webmanifest", "application/json"},
    {".wasm", "application/wasm"},
    {".svg", "image/svg+xml"},
    {".png", "image/png"},
    {".jpg .jpeg", "image/jpeg"},
    {".gif", "image/gif"},
    {".webp", "image/webp"},
    {".ico", "image/x-icon"},
    {".woff2", "font/woff2"}};

std::string type_of_file(const std::filesystem::path& file) {
    for (const auto& [extensions, type] : types_by_extension) {
        if (file.has_extension() && has_word(extensions, lower_case(file.extension().string())))
            return std::string(type);
    }
    return "application/octet-stream";
}

}  // namespace

StaticFiles chat_page_files() {
    StaticFiles files;
    for (const WebFile& file : web_files()) {
        const std::string_view policy = file.path == web_relay_path ? web_relay_policy : web_security_policy;
        files[std::string(file.path)] = {.content_type = std::string(file.content_type),
                                         .headers = {{"Content-Security-Policy", std::string(policy)}},
                                         .body = std::string(file.bytes)};
    }
    return files;
}

StaticFiles read_static_files(const std::filesystem::path& folder) {
    StaticFiles files;
    uint64_t bytes = 0;
    std::error_code error;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, error)) {
        const std::string path = "/" + entry.path().lexically_relative(folder).generic_string();
        if (!entry.is_regular_file() || contains(path, "/.")) continue;
        bytes += entry.file_size();
        if (bytes > max_static_bytes)
            fail("{} holds over {}, which is more than --path serves", folder.string(),
                 format_size(max_static_bytes));
        files[path] = {.content_type = type_of_file(entry), .body = read_file(entry)};
        if (path.ends_with("/index.html")) files[path.substr(0, path.rfind('/') + 1)] = files[path];
    }
    if (error) fail("cannot list the folder {}: {}", folder.string(), error.message());
    return files;
}

}  // namespace taruca
