// bench_image_rows MODEL MMPROJ PICTURE OUTPUT [MAX_TOKENS] writes the rows that a projector makes, as
// floats. The scripts in tests/oracle compare them with transformers' and llama.cpp's.

#include <cstdio>
#include <fstream>
#include <iterator>

#include "base/error.h"
#include "runtime/load/open_checkpoint.h"
#include "runtime/media_reader.h"

int main(int count, char** words) try {
    using namespace taruca;
    if (count != 5 && count != 6) fail_usage("give MODEL MMPROJ PICTURE OUTPUT [MAX_TOKENS]");
    MediaOptions options;
    if (count == 6) options.image_rows.max = std::stoi(words[5]);
    std::ifstream picture(words[3], std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(picture), {});
    MediaReader reader(open_projector(words[2]), open_checkpoint(words[1]),
                       {.device = Device::cpu, .threads = 1}, options);
    const MediaReader::Rows rows = reader.encode({Modality::image, bytes, words[3]}, "");
    std::ofstream output(words[4], std::ios::binary);
    output.write(reinterpret_cast<const char*>(rows->data()),
                 std::ssize(*rows) * std::streamsize{sizeof(float)});
    return output.flush() ? 0 : 1;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
