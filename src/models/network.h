#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "models/adapter.h"
#include "models/checks.h"
#include "models/embedding_task.h"
#include "plan/plan.h"

namespace taruca {

struct BuildOptions {
    std::vector<Adapter> adapters;     // by AdapterId
    std::optional<int> context;        // the longest sequence, if the user chose it
    bool mtp = false;                  // add its passes, if the model has one
    const Checkpoint* head = nullptr;  // or those of this drafter; see head.h
};

// An adapter on its way into a plan.
struct AttachedAdapter : Adapter {
    Names used_tensors;
    std::map<std::string, MatrixId> matrix_ids;
};

// A plan under construction, and the checkpoint that it is built from.
struct Network {
    const Settings& settings;
    const BuildOptions& options;
    Checkpoint weights;  // the checkpoint's tensors, and the parts that are split from them
    std::string architecture;
    Plan plan;
    Names used_tensors;
    std::map<std::string, MatrixId> matrix_ids;  // so that a tied matrix enters the plan once
    std::vector<AttachedAdapter> adapters;
    std::map<int, int> layer_ends;  // by layer, the index after its last operation
    Settings assumed;               // by the architecture, where the checkpoint is silent
    std::optional<Hidden> hidden;
    std::function<void()> add_passes;
    std::optional<EmbeddingTask> embedding;
};

void warn_of_unused_tensors(const Network& network);

}  // namespace taruca
