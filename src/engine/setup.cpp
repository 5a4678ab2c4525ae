#include "engine/setup.h"

#include "runtime/model.h"

namespace taruca {
namespace {

Runnable runnable(Model& model) {
    PageLayout layout{model.capacity(), model.plan().paging(), model.footprint().page,
                      model.placement().spare_pages, model.plan().passes.size() > 1};
    for (const Rope& rope : model.plan().ropes)
        layout.short_context = std::min(layout.short_context, rope.short_context);
    return {&model.executor(), layout, model.context_length(), model.vocabulary_size()};
}

int embedding_width(const Plan& plan) {
    const Pass& pass = plan.passes[plan.encoder_pass().value_or(0)];
    for (const Operation& operation : std::span(plan.operations).subspan(pass.begin, pass.end - pass.begin)) {
        const auto* embed = std::get_if<Embed>(&operation);
        if (embed != nullptr && embed->given_offset == 0) return plan.width(embed->output);
    }
    return 0;
}

}  // namespace

EngineSetup engine_setup(Model& model) {
    const Placement& placement = model.placement();
    const ModelOptions& options = placement.options;
    EngineSetup setup{.model = runnable(model),
                      .max_running = options.output_rows,
                      .encoder_pass = model.plan().encoder_pass(),
                      .decoder_start = placement.decoder_start,
                      .embedding_width = embedding_width(model.plan()),
                      .lora_scales = {model.default_lora_scales().begin(), model.default_lora_scales().end()},
                      .speculation = {placement.speculation, placement.max_draft, !options.draft_length}};
    for (const Pass& pass : std::span(model.plan().passes).subspan(1)) {
        if (pass.hidden) setup.speculation.mtp_hidden_for_all_rows.push_back(pass.hidden->all_rows);
    }
    setup.speculation.head = placement.head;
    setup.speculation.lookup_bytes = placement.lookup_bytes;
    // Its first row after a cached prefix needs the state of the row before.
    setup.model.layout.overlaps = placement.speculation == Speculation::eagle3;
    if (model.draft() != nullptr) setup.speculation.draft_model = runnable(*model.draft());
    if (options.cache_folder) setup.disk = {*options.cache_folder, options.cache_disk, model.digest()};
    return setup;
}

}  // namespace taruca
