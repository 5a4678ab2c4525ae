#include "llm/place_model.h"

#include "base/log.h"
#include "base/units.h"
#include "llm/open_model.h"
#include "runtime/fitting.h"
#include "runtime/load/copy_store.h"

namespace taruca {

std::optional<CopyOptions> copy_options_for(const std::string& name, const Checkpoint& checkpoint,
                                            const LlmOptions& options) {
    if (!options.model.quantize && !(options.may_quantize && is_mostly_floats(checkpoint)))
        return std::nullopt;
    // A rank quantizes only its share.
    if (options.quant_cache == 0 || copy_store_folder().empty() || !options.model.cluster.expired())
        return std::nullopt;
    CopyOptions copy{.max_bytes = options.quant_cache};
    std::error_code missing;  // which leaves no stamp
    for (const std::filesystem::path& file : checkpoint.files)
        copy.sources.push_back(std::filesystem::canonical(file, missing));
    copy.stamp = stamp_of(copy.sources);
    if (copy.stamp.empty()) return std::nullopt;
    copy.model = lasting_name(name);
    return copy;
}

std::string remembered_mix(const std::optional<CopyOptions>& copy, const LlmOptions& options) {
    return copy && !options.has_fixed_memory ? recall_mix(copy->stamp) : "";
}

Placement place_to_fit(const Checkpoint& checkpoint, LlmOptions& options) {
    ModelOptions& model = options.model;
    std::optional<Placement> placement = place(checkpoint, model);
    if (options.may_quantize && !model.quantize) {
        const std::string last = remembered_mix(model.copy, options);
        const std::string_view mix = choose_mix(*placement, checkpoint, last);
        if (model.copy && !options.has_fixed_memory && (placement->fits() || !mix.empty()))
            remember_mix(model.copy->stamp, mix);
        if (!mix.empty()) {
            log_info("quantizing to {}{} to suit a budget of {}; --quant names another type, or none", mix,
                     mix == last ? ", as last time," : "", format_size(placement->budget));
            model.memory = placement->budget;
            model.quantize = Quantization{std::string(mix)};
            placement.reset();  // it holds a device
            placement = place(checkpoint, model);
        }
    }
    require_fit_or_advise(*placement, checkpoint);
    return std::move(*placement);
}

}  // namespace taruca
