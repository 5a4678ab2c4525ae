#pragma once

#include "llm/llm.h"
#include "protocols/field.h"

// The routes that generate nothing, and so need no weights. Each gives its reply's JSON.
namespace taruca {

std::string tokenize_query(const Field& body, Llm& model);
std::string detokenize_query(const Field& body, Llm& model);
std::string tokenizer_query(const Field& body, Llm& model);  // vLLM's /tokenizer_info
std::string template_query(const Field& body, Llm& model);
std::string anthropic_count_query(const Field& body, Llm& model);
std::string chat_count_query(const Field& body, Llm& model);
std::string responses_count_query(const Field& body, Llm& model);
std::string properties_query(const Field& body, Llm& model);
std::string adapters_query(const Field& body, Llm& model);
std::string set_adapters_query(const Field& body, Llm& model);

}  // namespace taruca
