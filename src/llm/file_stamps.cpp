#include "llm/file_stamps.h"

#include "hub/ollama_store.h"

namespace taruca {

FileStamps stamp_files(const std::string& name, const Checkpoint& checkpoint, const LlmOptions& options) {
    namespace fs = std::filesystem;
    FileStamps stamps;
    std::error_code ignored;  // what is missing has a stamp of its own
    const auto add = [&](const fs::path& file) {
        stamps[file] = {fs::file_size(file, ignored), fs::last_write_time(file, ignored)};
    };
    const auto add_folder = [&](const fs::path& folder, std::string_view word) {
        for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
            if (entry.path().filename().string().find(word) != std::string::npos) add(entry);
        }
    };
    for (const fs::path& file : checkpoint.files) add(file);
    for (const std::string_view ending : {".json", ".jinja", ".model", ".txt"}) add_folder(name, ending);
    for (const std::string_view word : {"mmproj", "mtp-", "dflash-", "eagle3-"})
        add_folder(fs::absolute(checkpoint.files.front(), ignored).parent_path(), word);
    if (const auto stored = find_ollama_model(name)) add(stored->manifest);
    if (options.projector) add(*options.projector);
    if (const auto& draft = options.model.draft_model) {
        for (const fs::path& file : draft->files) add(file);
    }
    return stamps;
}

}  // namespace taruca
