#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

// Version 1.0 of NumPy's format, for float32 matrices only.
namespace taruca {

struct NpyMatrix {
    int64_t rows = 0;
    int64_t columns = 0;
    std::vector<float> values;

    std::span<const float> row(int64_t index) const {
        return std::span(values).subspan(index * columns, columns);
    }
};

NpyMatrix read_npy(const std::filesystem::path& path);

// What comes before the rows.
std::string npy_header(int64_t rows, int64_t columns);

}  // namespace taruca
