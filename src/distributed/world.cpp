#include "distributed/world.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "distributed/follower.h"
#include "distributed/protocol.h"
#include "os/machine.h"
#include "os/process.h"
#include "os/shared_library.h"
#include "os/system.h"
#include "runtime/modules.h"
#include "runtime/placement.h"

namespace taruca::distributed {
namespace {

// Machines may take this much longer to start than to answer.
constexpr double timeouts_for_starting = 10;

// Unless told otherwise, mpirun confines each of two ranks to one core, and each of more to one socket.
void undo_default_binding() {
    for (const char* choice : {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                               "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list",
                               "OMPI_MCA_orte_rankfile", "OMPI_MCA_rmaps_rank_file_path"}) {
        if (!environment_variable(choice).empty()) return;
    }
    if (!environment_variable("OMPI_MCA_orte_bound_at_launch").empty()) adopt_parents_cpus();
}

Introduction introduce() {
    const std::filesystem::path code = library_path().empty() ? program_path() : library_path();
    return {sample_files({&code, 1}), host_name(), machine_id(), allowed_cpus()};
}

// Those that change what a rank computes. Paths may differ, so adapters are compared later by their contents.
std::vector<std::string> flags_of(const ModelOptions& options, double timeout) {
    std::string lora_scales;
    for (const AdapterChoice& adapter : options.adapters)
        lora_scales += fmt::format(" {}", adapter.lora_scale);
    const auto& quantize = options.quantize;
    const Digest calibration =
        quantize && quantize->calibration ? sample_files({&*quantize->calibration, 1}) : Digest{};
    return {fmt::format("--split {}", options.split == Split::tensor ? "tensor" : "layer"),
            fmt::format("-ts {}", fmt::join(options.rank_shares, ",")),
            fmt::format("-c {}", options.context.value_or(0)),
            fmt::format("--kv {}", type_info(options.cache_type).name),
            quantize ? "--quant " + quantize->mix : "no --quant",
            calibration == Digest{}
                ? "no --imatrix"
                : fmt::format("--imatrix {:02x}", fmt::join(std::span(calibration).first(4), "")),
            lora_scales.empty() ? "no adapters" : "adapters of scale" + lora_scales,
            fmt::format("--rank-timeout {}", timeout)};
}

}  // namespace

int World::size_from_environment() {
    const std::string_view text = environment_variable("OMPI_COMM_WORLD_SIZE");
    int size = 1;
    std::from_chars(text.data(), text.data() + text.size(), size);
    return size;
}

std::shared_ptr<World> World::join(ModelOptions& options, std::vector<std::string> words, double timeout) {
    const WireModule* module = nullptr;
    try {
        module = static_cast<const WireModule*>(module_symbol("mpi", "taruca_wire_module"));
    } catch (const Error& error) {
        fail("{}; to run under mpirun, install libopenmpi-dev and build again", error.what());
    }
    if (module->version != WireModule::current_version)
        fail("the mpi module belongs to another version of Taruca; build or install both anew");
    undo_default_binding();
    keep_freed_memory();  // or each large message's pages would fault
    const double patience = timeouts_for_starting * timeout;
    const Deadline deadline(patience, fmt::format("the ranks have not all met within {:g} s", patience));
    return std::make_shared<World>(module->connect(), introduce(), options, std::move(words), timeout);
}

World::World(std::unique_ptr<Wire> wire, Introduction own, ModelOptions& options,
             std::vector<std::string> words, double timeout)
    : words_(std::move(words)) {
    if (options.rank_shares.empty()) options.rank_shares.assign(wire->size(), 1);
    assert(std::ssize(options.rank_shares) == wire->size());
    options.split = options.split.value_or(Split::layer);
    own.flags = flags_of(options, timeout);

    mailbox_ = std::make_unique<Mailbox>(std::move(wire), timeout);
    const Channel control{mailbox_.get(), control_tag};
    control.send_to_others(pack(own));
    for (int rank = 0; rank < control.size(); ++rank) {
        Introduction& member = members_.emplace_back(own);
        if (rank == control.rank()) continue;
        // The rest of another build's message may mean anything.
        const Message message = control.receive(rank);
        member.build = unpack<Digest>(message);
        if (member.build == own.build) member = unpack<Introduction>(message);
    }
    try {
        if (leads()) require_agreement();
        take_part_of_machine(options);
    } catch (const std::exception& error) {
        if (!leads()) end_job(fmt::format("rank {} failed: {}", control.rank(), error.what()));
        dismiss();
        throw;
    }
    budget_ = *options.memory;
}

World::~World() {
    if (leads()) dismiss();
}

bool World::leads() const {
    return mailbox_->rank() == 0;
}

void World::follow(const ModelOptions& options) {
    distributed::follow(*mailbox_, options, words_);
}

std::shared_ptr<void> World::limit_time(bool limited) {
    const double extra_seconds = limited ? 0 : std::numeric_limits<double>::infinity();
    return std::make_shared<Mailbox::Task>(*mailbox_, control_tag, extra_seconds);
}

Channel World::open_channel() {
    const Channel channel{mailbox_.get(), 2 * ++channels_};
    Channel{mailbox_.get(), control_tag}.send_to_others(pack(channel.tag));
    return channel;
}

std::string World::name_of(int rank) const {
    return fmt::format("rank {} on {}", rank, members_[rank].host);
}

void World::require_agreement() const {
    const Introduction& own = members_.front();
    for (int rank = 1; rank < std::ssize(members_); ++rank) {
        if (members_[rank].build != own.build)
            fail("rank {} is another build of Taruca than rank 0; copy one program to every machine", rank);
        const auto [ours, theirs] = std::ranges::mismatch(own.flags, members_[rank].flags);
        if (ours == own.flags.end()) continue;
        fail("{} has {}, but rank 0 has {}; only paths, -t, --memory and the device's flags may differ",
             name_of(rank), *theirs, *ours);
    }
}

void World::take_part_of_machine(ModelOptions& options) const {
    const int self = mailbox_->rank();
    const Introduction& own = members_[self];
    int neighbours = 0;
    int on_these_cpus = 0;
    double shares = 0;
    for (int rank = 0; rank < std::ssize(members_); ++rank) {
        const Introduction& member = members_[rank];
        if (member.machine != own.machine) continue;
        if (rank == self) options.device_offset = neighbours;
        ++neighbours;
        shares += options.rank_shares[rank];
        if (std::ranges::find_first_of(member.cpus, own.cpus) != member.cpus.end()) ++on_these_cpus;
    }
    if (!options.threads) options.threads = std::max(default_thread_count() / std::max(on_these_cpus, 1), 1);
    if (options.memory) return;
    // A rank without a share still needs some memory.
    constexpr double min = 0.02;
    const double part = (shares > 0 ? options.rank_shares[self] / shares : 1.0 / neighbours) + min;
    options.memory =
        static_cast<uint64_t>(static_cast<double>(default_budget()) * part / (1 + min * neighbours));
}

void World::dismiss() {
    Channel{mailbox_.get(), control_tag}.send_to_others(pack(control_tag));
}

}  // namespace taruca::distributed
