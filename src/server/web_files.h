#pragma once

#include <span>
#include <string_view>

namespace taruca {

struct WebFile {
    std::string_view path;  // as in a request, such as "/style.css"; the page itself is "/"
    std::string_view content_type;
    std::string_view bytes;
};

// The chat page's files. cmake/web.cmake generates the definition, in the library taruca_web.
std::span<const WebFile> web_files();

// The Content-Security-Policy to send with them: nothing inline, and nothing from or to another origin.
inline constexpr std::string_view web_security_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; media-src blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

// A worker has a policy of its own. This one alone may reach MCP servers, and it is given no document.
inline constexpr std::string_view web_relay_path = "/relay_worker.js";
inline constexpr std::string_view web_relay_policy = "default-src 'none'; connect-src http: https:";

}  // namespace taruca
