#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "formats/gguf/gguf.h"
#include "formats/model_path.h"
#include "hub/hub.h"
#include "models/checks.h"
#include "models/head.h"
#include "models/registry.h"
#include "os/system.h"
#include "runtime/load/open_checkpoint.h"

namespace taruca {
namespace {

// All that must agree between a model and its head.
std::string describe(const Checkpoint& checkpoint) {
    return fmt::format("{} with {} layers and the embedding {}",
                       checkpoint.settings.text("general.architecture"), layer_count(checkpoint),
                       format_shape(find_tensor(checkpoint, "token_embd.weight").shape));
}

constexpr const char* rotated_names_key = "prism.hadamard.weight_names";

// One plan has one rotation, so a head's must be its model's.
bool shares_rotation(const Settings& model, const Settings& head) {
    if (!head.contains("prism.hadamard.version")) return true;
    return std::ranges::all_of(
        std::array{"transform", "axis", "block_size", "sign_mode", "sign_widths", "sign_values"},
        [&](const char* name) {
            const std::string key = fmt::format("prism.hadamard.{}", name);
            return !head.contains(key) || (model.contains(key) && *model.find(key) == *head.find(key));
        });
}

// The head's own file says which of its weights are rotated.
void replace_rotated_names(Settings& model, const Settings& head, const std::string& prefix) {
    if (!model.contains(rotated_names_key)) return;
    const auto is_in_block = [&](const std::string& name) { return name.starts_with(prefix); };
    Settings::Texts names = model.texts(rotated_names_key);
    std::erase_if(names, is_in_block);
    if (head.contains(rotated_names_key))
        std::ranges::copy_if(head.texts(rotated_names_key), std::back_inserter(names), is_in_block);
    model.set(rotated_names_key, std::move(names));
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
    if (!shares_rotation(model.settings, head.settings))
        fail(ErrorKind::unsupported,
             "the MTP head's weights are rotated (prism.hadamard), but not as the model's are");
    const std::string prefix = head.settings.own_key("");
    const int end = read_size(head.settings, prefix + "block_count", {.max = max_layers});
    for (int index = layer_count(head); index < end; ++index) {
        const std::string block = fmt::format("blk.{}.", index);
        replace_block(model.tensors, head.tensors, block);
        replace_block(model.unreadable_tensors, head.unreadable_tensors, block);
        replace_rotated_names(model.settings, head.settings, block);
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

std::optional<Checkpoint> find_beside(const Checkpoint& model, std::string_view prefix,
                                      const std::function<bool(const Checkpoint&)>& suits) {
    if (model.files.empty() || model.files.front().extension() != ".gguf") return std::nullopt;
    const std::filesystem::path folder = folder_of(model.files.front());
    for (const std::string& name :
         heads_for(model.files.front().filename().string(), prefix, gguf_names_if_listed(folder))) {
        try {
            if (Checkpoint head = read_gguf(folder / name); suits(head)) return head;
        } catch (const Error& error) {
            log_warning("passing over {} as a drafter: {}", name, error.what());
        }
    }
    return std::nullopt;
}

}  // namespace

std::optional<Checkpoint> with_mtp_head(const Checkpoint& model, const Checkpoint* given) {
    if (given != nullptr) return attach_mtp_head(model, *given);
    if (has_mtp_head(model)) return model;
    const std::optional<Checkpoint> head = find_beside(model, "mtp-", [&](const Checkpoint& found) {
        return found.settings.text("general.architecture") == model.settings.architecture() &&
               has_mtp_head(found) && describe(found) == describe(model) &&
               shares_rotation(model.settings, found.settings);
    });
    return head ? std::optional(attach_mtp_head(model, *head)) : std::nullopt;
}

std::optional<Checkpoint> find_head_beside(const Checkpoint& model, std::string_view prefix) {
    return find_beside(model, prefix, [&](const Checkpoint& found) {
        try {
            if (head_kind(found)) require_suitable_head(model, found);
            return head_kind(found).has_value();
        } catch (const Error&) {
            return false;  // a folder may hold several models, each with its own
        }
    });
}

}  // namespace taruca
