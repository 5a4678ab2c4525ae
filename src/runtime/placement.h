#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "formats/checkpoint.h"
#include "models/embedding_task.h"
#include "models/head.h"
#include "plan/backend.h"
#include "runtime/devices.h"
#include "runtime/identity.h"
#include "runtime/options.h"

namespace taruca {

class QuantizedCopy;

// Where a model would run and the memory that it would take, worked out from its header alone.
struct Placement {
    Plan plan;
    std::shared_ptr<Backend> backend;
    Capacity capacity;
    Footprint footprint;
    uint64_t budget;
    int trained_context;
    int context;  // as asked for, or else the most of trained_context that fits
    ModelOptions options;
    // For a shared pool, how many pages may be touched beyond the most that requests have used at once.
    std::optional<ByKind<int>> spare_pages;
    Speculation speculation = Speculation::off;  // never automatic
    int max_draft = 0;
    HeadFacts head;
    uint64_t lookup_bytes = 0;            // of the reserve, for what look-up learns
    std::unique_ptr<Placement> draft;     // shares the budget
    std::optional<Identity> identity;     // if there is a cache folder
    std::shared_ptr<QuantizedCopy> copy;  // to open before the plan is loaded; may be null
    uint64_t reserve = 0;                 // bytes for the program, the tokenizer and a server's requests
    uint64_t request_bytes = 0;           // of those, the requests'
    double cached_share = 1;              // of the experts, in memory; among ranks, the least

    std::optional<Token> decoder_start;      // of a model that encodes its prompt
    std::optional<EmbeddingTask> embedding;  // of a model that does not generate

    int vocabulary_size() const { return embedding ? embedding->vocabulary_size : plan.width(plan.result()); }
    uint64_t weight_bytes() const;  // in memory: an expert cache counts in place of the experts
    uint64_t cache_bytes() const;
    uint64_t total_bytes() const;   // of main memory, with the draft model's
    uint64_t device_bytes() const;  // likewise, of a GPU's
    bool fits_on_device() const { return !footprint.device || device_bytes() <= footprint.device->budget; }
    bool fits() const { return total_bytes() <= budget && fits_on_device(); }
};

// Throws if the model cannot run on the device. One that does not fit is no error yet.
Placement place(const Checkpoint& checkpoint, const ModelOptions& options);

// About what place() would give with another mix, or with the same weights if that is empty, and another
// budget. It opens and logs nothing, and is not for loading.
Placement estimate_with(const Placement& placement, const Checkpoint& checkpoint, std::string_view mix,
                        uint64_t budget);

// Whether it has the context that was asked for, or else enough for most uses.
bool has_ample_context(const Placement& placement);

// False if so many experts stay on disk that drafts would lose time.
bool is_worth_drafting(const Placement& placement);

// Such as "8192 positions (all of the model's)".
std::string describe_context(const Placement& placement);

// Such as "16.3 GiB stay on disk, with a cache of 4.10 GiB (25%)". It must have an expert cache.
std::string describe_experts(const Placement& placement);

// Throws an Error with the figures and the remedies, unless the placement fits.
void require_fit(const Placement& placement);

// Without --memory.
uint64_t default_budget();

// What a process holds beside the weights and the cache, whatever share of the model it has.
struct Overhead {
    int vocabulary_size;
    bool serves;  // requests
};

// Sets the context, and the number of pages of each kind, of a placement and its draft model, from their
// footprints and the budget. If the experts crowd out a useful context, they get a cache and stay on disk.
// If nothing fits, the figures are the least that would do.
void divide_budget(Placement& placement, Overhead overhead);

}  // namespace taruca
