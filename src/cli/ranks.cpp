#include "cli/ranks.h"

#include "base/log.h"
#include "distributed/world.h"
#include "os/signals.h"
#include "runtime/several_gpus.h"

namespace taruca {

std::shared_ptr<Cluster> join_ranks(CommandLine& line, LlmOptions& options) {
    ModelOptions& model = options.model;
    const int ranks = distributed::World::size_from_environment();
    if (ranks <= 1) {
        if ((model.rank_shares.size() > 1 || model.split) && (model.one_gpu || count_gpus(model) < 2)) {
            log_info("ignoring --split and -ts: they need several GPUs, or mpirun");
        } else if (model.split == Split::tensor) {
            log_info("one process splits by layer; for a split by tensor, start it with mpirun -n COUNT");
        }
        return nullptr;
    }
    if (!model.rank_shares.empty() && std::ssize(model.rank_shares) != ranks)
        fail_usage("-ts has {} shares, but there are {} ranks", model.rank_shares.size(), ranks);

    const auto world = distributed::World::join(model, line.arguments(), options.rank_timeout);
    if (!world->leads()) {
        // At a Ctrl-C, mpirun sends SIGTERM to every rank, but rank 0 needs the others to save the cache.
        std::optional<Interrupts> interrupts;
        if (model.cache_folder) interrupts.emplace(Interrupts::Catch::first_stop);
        world->follow(model);
        throw FollowedRankZero();
    }
    model.cluster = world;
    return world;
}

}  // namespace taruca
