#include "protocols/documents.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "base/units.h"
#include "base/utf8.h"
#include "os/child_process.h"
#include "os/program.h"
#include "protocols/api_error.h"

namespace taruca {

// Poppler's licence rules out linking it. In a process of its own it can also be bounded.
std::string DocumentReader::pdf_text(std::string_view bytes) {
    if (pdfs_left_ == 0 || seconds_left_ <= 0) fail("the conversation holds more PDFs than the server reads");
    --pdfs_left_;
    const Stopwatch stopwatch;
    if (!find_program("pdftotext")) fail("the server has no pdftotext to read a PDF with");
    constexpr auto arguments =
        std::to_array<const char*>({"pdftotext", "-enc", "UTF-8", "-eol", "unix", "-", "-", nullptr});
    ChildProcess reader(arguments, Descriptor::holding(bytes), ChildProcess::Limits{20, 2'000'000'000});
    const std::optional<std::string> output =
        reader.read_output(std::min((64 << 10) + 20 * bytes.size(), bytes_left_));
    seconds_left_ -= stopwatch.seconds();
    if (!output) fail("it unpacks to too much text");
    bytes_left_ -= std::min(output->size(), bytes_left_);
    if (!reader.wait()) fail("it is damaged, locked or too intricate");
    std::string text = repair_utf8(trimmed(*output, " \n\f"));
    if (text.empty()) fail("it holds no text, and may be a scan");
    std::ranges::replace(text, '\f', '\n');
    return text;
}

std::string DocumentReader::text_of(std::string_view bytes, std::string_view name) {
    const std::string file = name.empty() ? "file" : repair_utf8("file " + quote(name));
    try {
        if (bytes.starts_with("%PDF-"))
            return fmt::format("[The text of the PDF {}, without its pictures:]\n{}", file, pdf_text(bytes));
        if (!is_valid_utf8(bytes) || bytes.find('\0') != std::string_view::npos)
            fail("it is neither a PDF nor UTF-8 text");
        return fmt::format("[The {}:]\n{}", file, bytes);
    } catch (const Error& error) {
        if (error.kind == ErrorKind::internal) throw;
        return fmt::format("[The {} is left out: {}.]", file, error.what());
    }
}

}  // namespace taruca
