#pragma once

#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/service.h"
#include "runtime/model.h"
#include "server/served_model.h"

namespace taruca {

// A model that is ready for requests from any thread.
struct LoadedModel {
    LoadedModel(const std::string& name, std::vector<std::string> flags);

    ServedModel served;
    Model model;
    Engine engine;
    Service service;
};

}  // namespace taruca
