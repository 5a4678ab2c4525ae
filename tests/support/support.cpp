#include "support/support.h"

#include <fstream>
#include <random>
#include <string>

#include "base/error.h"

namespace taruca::testing {

TemporaryFolder::TemporaryFolder() {
    std::random_device random;
    path_ = std::filesystem::temp_directory_path() / fmt::format("taruca tést {:x}{:x}", random(), random());
    if (!std::filesystem::create_directory(path_)) fail("cannot create {}", path_.string());
}

TemporaryFolder::~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::filesystem::path& name,
                                             std::string_view contents) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << contents;
    return file;
}

::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      std::initializer_list<std::string_view> words) {
    try {
        action();
    } catch (const Error& error) {
        const std::string_view message = error.what();
        for (const std::string_view word : words) {
            if (message.find(word) == std::string_view::npos) {
                return ::testing::AssertionFailure() << "'" << word << "' is not in: " << message;
            }
        }
        return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "nothing was thrown";
}

std::optional<ErrorKind> error_kind_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.kind;
    }
    return std::nullopt;
}

}  // namespace taruca::testing
