#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace taruca {

struct CommandLine::Parser : CLI::App {
    using CLI::App::App;
};

CommandLine::CommandLine(const std::string& name, const std::string& summary,
                         std::vector<std::string> arguments)
    : parser_(std::make_unique<Parser>(summary, "taruca " + name)), arguments_(std::move(arguments)) {
    parser_->get_formatter()->column_width(36);
}

CommandLine::~CommandLine() = default;

template <class Type>
void CommandLine::add(const std::string& names, Type& target, const std::string& help) {
    if constexpr (std::is_same_v<Type, bool>) {
        parser_->add_flag(names, target, help);
    } else if constexpr (std::is_same_v<Type, std::vector<std::string>>) {
        // A repeated option takes one value each time, so that it cannot swallow MODEL.
        parser_->add_option(names, target, help)->allow_extra_args(!names.starts_with('-'));
    } else {
        parser_->add_option(names, target, help)->take_last();
    }
}

template void CommandLine::add(const std::string&, bool&, const std::string&);
template void CommandLine::add(const std::string&, int&, const std::string&);
template void CommandLine::add(const std::string&, std::string&, const std::string&);
template void CommandLine::add(const std::string&, std::vector<std::string>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<int>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<int64_t>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<float>&, const std::string&);
template void CommandLine::add(const std::string&, std::optional<std::string>&, const std::string&);

void CommandLine::add_required(const std::string& names, std::string& target, const std::string& help) {
    parser_->add_option(names, target, help)->required();
}

void CommandLine::parse() {
    std::ranges::reverse(arguments_);  // CLI11 takes them from the back
    try {
        parser_->parse(arguments_);
    } catch (const CLI::CallForHelp&) {
        fmt::print("{}", parser_->help());
        throw HelpShown();
    } catch (const CLI::ParseError& error) {
        throw UsageError(fmt::format("{}; see '{} --help'", error.what(), parser_->get_name()));
    }
}

}  // namespace taruca
