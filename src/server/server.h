#pragma once

#include <functional>
#include <vector>

#include "server/access.h"
#include "server/http/http_server.h"
#include "server/model_pool.h"

namespace taruca {

struct ServerOptions {
    HttpOptions http;
    AccessOptions access;
    PoolOptions pool;
    bool web_page = true;
    double drain_seconds = 60;
};

// Serves until a signal stops it. The port opens first, and answers 503 while `open_models` runs and the
// first model loads.
void serve(const ServerOptions& options, const std::function<std::vector<ModelSource>()>& open_models);

}  // namespace taruca
