#pragma once

#include <memory>
#include <optional>
#include <string>

#include "llm/loaded_llm.h"

namespace taruca {

// The model of `run`, for which a chat may put another.
class ChatModel {
public:
    // Reads no weights. `context` replaces that of the options.
    ChatModel(const std::string& name, LlmOptions options, std::optional<int> context);

    void load(const ServiceOptions& service_options, DraftWatcher watcher = {});
    void unload() { loaded_.reset(); }

    // Does nothing if that is what is loaded. If it throws, the earlier model is loaded again.
    void change(const std::string& name, std::optional<int> context);

    const std::string& name() const { return name_; }  // see lasting_name()
    const Llm& llm() const { return *llm_; }
    Service& service() { return loaded_->service(); }

private:
    std::unique_ptr<Llm> open(const std::string& name, std::optional<int> context) const;

    LlmOptions options_;
    ServiceOptions service_options_;
    std::string first_name_;
    std::string name_;
    std::optional<int> context_;
    std::unique_ptr<Llm> llm_;
    std::unique_ptr<LoadedLlm> loaded_;
};

}  // namespace taruca
