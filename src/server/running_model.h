#pragma once

#include <optional>

#include "engine/embedding/embedding_service.h"
#include "engine/engine.h"
#include "runtime/model.h"
#include "server/served_model.h"

namespace taruca {

// A served model's weights, and the thread that runs them: one of the two services.
struct RunningModel {
    explicit RunningModel(const ServedModel& served, const ServiceOptions& options = {})
        : model(served.checkpoint, served.options) {
        if (served.embedding) {
            embedding_service.emplace(model, options);
        } else {
            service.emplace(engine.emplace(model, &served.tokenizer), options);
        }
    }

    Statistics statistics() const {
        return service ? service->statistics() : embedding_service->statistics();
    }

    Model model;
    std::optional<Engine> engine;
    std::optional<Service> service;
    std::optional<EmbeddingService> embedding_service;
};

}  // namespace taruca
