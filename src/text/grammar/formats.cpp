#include <fmt/format.h>

#include "text/grammar/regex.h"

namespace taruca::grammar {
namespace {

// RFC 3339, with the true lengths of months. There is no year 0, and no leap second.
std::string date() {
    constexpr std::string_view year = R"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000))";
    constexpr std::string_view fourth = "(0[48]|[2468][048]|[13579][26])";
    return fmt::format(
        R"(({0}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
        R"(|(\d\d{1}|{1}00)-02-29))",
        year, fourth);
}

std::string time() {
    return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
}

std::string duration() {
    return fmt::format(R"(P({0}W|({0}Y({0}M({0}D)?)?|{0}M({0}D)?|{0}D)({1})?|{1}))", R"(\d{1,9})",
                       R"(T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))");
}

std::string ipv4() {
    return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))");
}

// Eight groups, or fewer around one "::". An IPv4 address may stand for the last two.
std::string ipv6() {
    constexpr std::string_view group = "[0-9a-fA-F]{1,4}";
    std::string forms = fmt::format("({0}:){{6}}({0}:{0}|{1})", group, ipv4());
    for (int before = 0; before <= 7; ++before) {
        forms += before == 0 ? "|::" : fmt::format("|({}:){{{}}}:", group, before);
        if (before <= 5)
            forms += fmt::format("(({0}:){{0,{1}}}({0}|{0}:{0}|{2}))?", group, 5 - before, ipv4());
        if (before == 6) forms += fmt::format("({})?", group);
    }
    return forms;
}

// RFC 3986.
std::string uri(bool may_be_relative) {
    const auto characters = [](std::string_view more) {
        return fmt::format(R"(([A-Za-z0-9._~!$&'()*+,;={}-]|%[0-9a-fA-F]{{2}}))", more);
    };
    const std::string path = characters(":@/") + "*";
    const std::string rooted = fmt::format(R"(//({}*@)?({}*|\[::1\])(:\d{{0,5}})?(/{})?|/({}{})?)",
                                           characters(":"), characters(""), path, characters(":@"), path);
    std::string start = fmt::format("[A-Za-z][A-Za-z0-9+.-]*:({}|{}{})?", rooted, characters(":@"), path);
    if (may_be_relative) start += fmt::format("|({}|{}+(/{})?)?", rooted, characters("@"), path);
    return fmt::format(R"(({0})(\?{1}*)?(#{1}*)?)", start, characters(":@/?"));
}

std::string body_of(std::string_view format) {
    constexpr std::string_view label = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?";
    constexpr std::string_view pointer = "(/([^/~]|~[01])*)*";
    if (format == "date") return date();
    if (format == "time") return time();
    if (format == "date-time") return date() + "T" + time();
    if (format == "duration") return duration();
    if (format == "uuid") return fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", "[0-9a-fA-F]");
    if (format == "ipv4") return ipv4();
    if (format == "ipv6") return ipv6();
    if (format == "hostname" || format == "idn-hostname")
        return fmt::format(R"({0}(\.{0})*)", "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?");
    if (format == "email" || format == "idn-email")
        return fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+", label);
    if (format == "uri" || format == "url" || format == "iri") return uri(false);
    if (format == "uri-reference" || format == "iri-reference") return uri(true);
    if (format == "json-pointer") return std::string(pointer);
    if (format == "relative-json-pointer") return fmt::format(R"((0|[1-9]\d{{0,8}})(#|{}))", pointer);
    return "";
}

}  // namespace

std::string format_pattern(std::string_view format) {
    const std::string body = body_of(format);
    return body.empty() ? "" : "^(" + body + ")$";
}

}  // namespace taruca::grammar
