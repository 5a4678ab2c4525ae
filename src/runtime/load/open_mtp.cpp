#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/model_file_name.h"
#include "formats/gguf/gguf.h"
#include "formats/model_path.h"
#include "models/checks.h"
#include "models/registry.h"
#include "os/system.h"
#include "runtime/load/open_checkpoint.h"

namespace taruca {
namespace {

constexpr std::string_view name_prefix = "mtp-";

// All that must agree between a model and its head.
std::string describe(const Checkpoint& checkpoint) {
    return fmt::format("{} with {} layers and the embedding {}",
                       checkpoint.settings.text("general.architecture"), layer_count(checkpoint),
                       format_shape(find_tensor(checkpoint, "token_embd.weight").shape));
}

template <class Map>
void replace_block(Map& target, const Map& source, const std::string& prefix) {
    std::erase_if(target, [&](const auto& entry) { return entry.first.starts_with(prefix); });
    for (const auto& entry : source) {
        if (entry.first.starts_with(prefix)) target.insert(entry);
    }
}

Checkpoint attach_mtp_head(Checkpoint model, const Checkpoint& head) {
    if (!has_mtp_head(head)) fail("the file holds no MTP head");
    if (describe(head) != describe(model)) {
        fail("the MTP head is for {}, but the model is {}", describe(head), describe(model));
    }
    const std::string prefix = head.settings.own_key("");
    const int end = read_size(head.settings, prefix + "block_count", {.max = max_layers});
    for (int index = layer_count(head); index < end; ++index) {
        const std::string block = fmt::format("blk.{}.", index);
        replace_block(model.tensors, head.tensors, block);
        replace_block(model.unreadable_tensors, head.unreadable_tensors, block);
        // DeepSeek V4's block reads its streams by tensors of its own, which have the model's names here.
        for (const char* name : {"output_hc_fn.weight", "output_hc_base.weight", "output_hc_scale.weight"}) {
            if (head.tensors.contains(name))
                model.tensors.try_emplace(block + "nextn." + name, head.tensors.at(name));
        }
    }
    // A list with an entry for each layer is longer in the head's file.
    for (const auto& [key, value] : head.settings.all()) {
        const bool is_list = std::holds_alternative<Settings::Integers>(value) ||
                             std::holds_alternative<Settings::Numbers>(value);
        if ((is_list && key.starts_with(prefix)) || key == prefix + "block_count" ||
            key == prefix + "nextn_predict_layers") {
            model.settings.set(key, value);
        }
    }
    model.files.insert(model.files.end(), head.files.begin(), head.files.end());
    return model;
}

std::optional<Checkpoint> find_mtp_head_beside(const std::filesystem::path& path, const Checkpoint& model) {
    const std::filesystem::path folder = folder_of(path);
    std::vector<std::string> names = gguf_names_if_listed(folder);
    const std::string wanted = std::string(name_prefix) + path.filename().string();
    std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) {
        return std::ranges::mismatch(name, wanted).in1 - name.begin();
    });
    for (const std::string& name : names) {
        const auto shard = parse_shard_name(name);
        if (!name.starts_with(name_prefix) || (shard && shard->number != 1)) continue;
        try {
            Checkpoint head = read_gguf(folder / name);
            if (head.settings.text("general.architecture") != model.settings.architecture()) continue;
            if (has_mtp_head(head) && describe(head) == describe(model)) return head;
        } catch (const Error& error) {
            log_warning("passing over {} as an MTP head: {}", name, error.what());
        }
    }
    return std::nullopt;
}

}  // namespace

std::optional<Checkpoint> with_mtp_head(const Checkpoint& model, const Checkpoint* given) {
    if (given != nullptr) return attach_mtp_head(model, *given);
    if (has_mtp_head(model)) return model;
    if (model.files.empty() || model.files.front().extension() != ".gguf") return std::nullopt;
    const std::optional<Checkpoint> head = find_mtp_head_beside(model.files.front(), model);
    return head ? std::optional(attach_mtp_head(model, *head)) : std::nullopt;
}

}  // namespace taruca
