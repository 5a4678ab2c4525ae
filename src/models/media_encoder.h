#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/modality.h"

namespace taruca {

class Executor;

// Bounds on the rows of an image, for towers that take any size.
struct ImageRows {
    std::optional<int> min;
    std::optional<int> max;
};

// The contents of an image, audio or video file, and what errors call it.
struct MediaFile {
    Modality modality;
    std::string_view bytes;
    std::string_view name;
};

// The place that one file takes in a prompt.
struct MediaLayout {
    int rows = 0;
    std::string before;  // the text around the rows, in which control tokens count
    std::string after;   // in both, {n} is the file's number among those of its kind, from 1
    std::string filler;  // the token that the model's own code repeats for the rows, if it has one
    bool bidirectional = false;
    bool trims_text = false;   // the model's own template strips each text beside the file
    bool drops_space = false;  // and leaves out the space before a file that starts a message
    std::vector<std::pair<int, std::string>> breaks;  // more text, each before a row but the first
    std::vector<std::array<int, 3>> coordinates;      // as in EmbeddingSpan, from the last break on
};

// Is told what share of a file is done. It may throw, to end the work.
using Progress = std::function<void(double share)>;

// Turns a file into ready-made rows for a language model: the work on the host before, between and after
// the passes of a projector's plan. It never changes, and a damaged file throws an Error.
class MediaEncoder {
public:
    virtual ~MediaEncoder() = default;

    virtual int width() const = 0;                            // of the rows that encode() gives
    virtual int max_rows() const = 0;                         // that it gives the executor in one run
    virtual int max_positions() const { return max_rows(); }  // that attend to each other
    virtual uint64_t host_bytes() const { return 0; }         // that it holds between runs, if many

    virtual bool takes_video() const { return false; }  // as well as images

    // The most rows that the language model must read in one step, since they see each other.
    virtual int max_joined_rows() const { return 0; }

    // Cheap beside encode(): prompts are counted and checked with it.
    virtual MediaLayout lay_out(const MediaFile& file) const = 0;

    // [lay_out(file).rows][width()]. The executor has the projector's plan.
    virtual std::vector<float> encode(const MediaFile& file, Executor& executor,
                                      const Progress& progress) const = 0;
};

}  // namespace taruca
