#include "base/error.h"

#include <new>

namespace taruca {

Error Error::within(std::string_view context) const {
    return Error(fmt::format("{}: {}", context, what()), kind, field);
}

Error current_error() {
    try {
        throw;
    } catch (const Error& error) {
        return error;
    } catch (const std::bad_alloc&) {
        return Error("out of memory", ErrorKind::out_of_memory);
    } catch (const std::exception& error) {
        return Error(error.what(), ErrorKind::internal);
    }
}

void throw_error(ErrorKind kind, const std::string& message) {
    throw Error(message, kind);
}

}  // namespace taruca
