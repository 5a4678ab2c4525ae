#include "runtime/load/open_checkpoint.h"

#include "formats/gguf/gguf.h"
#include "formats/gguf/missing_rule.h"
#include "formats/model_path.h"
#include "models/chat_templates.h"
#include "models/registry.h"

namespace taruca {

Checkpoint open_checkpoint(const std::filesystem::path& path) {
    const ModelPath model = identify_model(path);
    Checkpoint checkpoint;
    if (model.kind == ModelKind::gguf) {
        checkpoint = read_gguf(model.path);
        respell_ollama_names(checkpoint);
        name_missing_rule(checkpoint.settings);
    } else {
        checkpoint = map_huggingface_folder(read_huggingface_folder(model.path));
    }
    supply_chat_template(checkpoint.settings, checkpoint.settings.architecture());
    return checkpoint;
}

}  // namespace taruca
