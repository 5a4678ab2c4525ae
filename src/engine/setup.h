#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/kv_cache/disk_cache.h"
#include "engine/kv_cache/layout.h"
#include "plan/head_facts.h"
#include "runtime/options.h"

namespace taruca {

class Model;

// A loaded model as the engine sees it.
struct Runnable {
    Executor* executor;
    PageLayout layout;
    int context;  // tokens in a prompt and its reply together
    int vocabulary_size;
};

// Sees each of a head's or a draft model's predictions: `text` ends with `drafted` tokens that are drafts.
using DraftWatcher =
    std::function<void(std::span<const Token> text, int drafted, std::span<const float> logits)>;

struct SpeculationSetup {
    Speculation kind = Speculation::off;  // never automatic
    int longest = 0;                      // draft
    bool adaptive = true;
    std::vector<bool> mtp_hidden_for_all_rows;  // for each of the head's passes; see Hidden
    std::optional<Runnable> draft_model;
    DraftWatcher watcher;
    HeadFacts head;
    uint64_t lookup_bytes = 0;  // for what it learns
};

struct EngineSetup {
    Runnable model;
    int max_running = 64;
    std::optional<int> encoder_pass;
    std::optional<Token> decoder_start;  // with it, a plain prompt is all source
    int embedding_width = 0;             // the least of a ready-made row; 0 if the model takes none
    std::vector<float> lora_scales;      // the default for each adapter
    SpeculationSetup speculation;
    std::optional<DiskOptions> disk;
};

// With a cache folder, this reads all the weights once more, for their digest.
EngineSetup engine_setup(Model& model);

}  // namespace taruca
