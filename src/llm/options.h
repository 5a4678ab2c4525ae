#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"
#include "flags/command_line.h"
#include "llm/preamble.h"
#include "llm/setting_overrides.h"
#include "models/embedding_task.h"
#include "runtime/media_reader.h"
#include "runtime/options.h"
#include "text/chat/chat_request.h"

namespace taruca {

// All that a user can say of a model, through any front end.
struct LlmOptions {
    ModelOptions model;
    std::optional<int> max_context;  // in place of model.context; a model with fewer positions keeps to those
    SettingOverrides settings;
    std::optional<std::string> draft_model;
    int rank_timeout = 30;  // seconds

    bool may_quantize = false;      // unasked, if the model does not fit
    bool has_fixed_memory = false;  // the user gave model.memory, so it is the same at every start
    uint64_t quant_cache = uint64_t{64} << 30;  // the most bytes of quantized copies, for all models

    std::optional<std::string> projector;  // by default the model's own
    bool text_only = false;
    MediaOptions media;

    bool embeddings = false;  // even from a model that generates
    std::optional<Pooling> pooling;

    // For requests that do not say.
    Request request;
    Preamble preamble;
    ResponseFormat format;
    bool truncates = false;                                       // a chat that is too long
    bool suffix_first = false;                                    // in a prompt to fill a gap
    std::vector<std::function<void(SamplingOptions&)>> sampling;  // changes to what the model recommends
    std::optional<std::vector<std::string>> dry_breakers;
    std::optional<uint64_t> seed;
    ReasoningOptions reasoning;
    std::string template_variables;  // a JSON object, or empty
};

enum class OptionGroup { device, settings, loading, projector, pooling, generation };

// Has `line` fill `options` when it is parsed. That opens no model, and downloads nothing. A tool takes only
// the groups that bear on it; `run`, `serve` and the library take them all. `loading` brings `settings`.
void add_options(CommandLine& line, LlmOptions& options, std::initializer_list<OptionGroup> groups);
void add_all_options(CommandLine& line, LlmOptions& options);

// From flags alone, as the library is given them.
LlmOptions parse_options(std::vector<std::string> flags);

}  // namespace taruca
