#include "models/chat_templates.h"

#include <fmt/format.h>

#include "base/strings.h"

namespace taruca {
namespace {

// DeepSeek V3.2 and V4. llama.cpp knows the format by the name dsml_token, and V4 by its lack of
// function_calls. V3.2 appends results to the assistant's turn. V4 gives them in a user's, and with tools
// keeps all reasoning.
constexpr std::string_view dsml_template = R"jinja(
{%- set dsml_token = '｜DSML｜' -%}
{%- set reasons = thinking if thinking is defined else enable_thinking | default(false) -%}
{%- set ns = namespace(after='system', question=-1) -%}

{%- macro element(name, attributes, body) -%}
  {{- '<' + dsml_token + name + attributes + '>' + body + '</' + dsml_token + name + '>' -}}
{%- endmacro -%}

{%- macro write_calls(calls) -%}
  {{- '<' + dsml_token + block + '>\n' -}}
  {%- for one in calls -%}
    {{- '<' + dsml_token + 'invoke name="' + one.function.name + '">\n' -}}
    {%- for key, value in one.function.arguments.items() -%}
      {{- '' if loop.first else '\n' -}}
      {%- if value is string -%}
        {{- element('parameter', ' name="' + key + '" string="true"', value) -}}
      {%- else -%}
        {{- element('parameter', ' name="' + key + '" string="false"', value | tojson) -}}
      {%- endif -%}
    {%- endfor -%}
    {{- '\n</' + dsml_token + 'invoke>\n' -}}
  {%- endfor -%}
  {{- '</' + dsml_token + block + '>' -}}
{%- endmacro -%}

{%- macro open_reply() -%}
  {{- '\n</function_results>\n\n' if ns.after == 'results' else '<｜Assistant｜>' -}}
{%- endmacro -%}

{%- for message in messages -%}
  {%- if message.role != 'assistant' and (is_v4 or message.role != 'tool') -%}
    {%- set ns.question = loop.index0 -%}
  {%- endif -%}
{%- endfor -%}

{{- bos_token -}}
{%- set has_system = messages and messages[0].role in ['system', 'developer'] -%}
{{- (messages[0].content or '') if has_system else '' -}}
{%- if tools -%}
  {{- '\n\n## Tools\n\nTo call tools, end your reply with one block in this form, with an invoke for each call:\n\n' -}}
  {{- write_calls([{'function': {'name': '$TOOL_NAME', 'arguments': {'$TEXT_NAME': 'any text', '$OTHER_NAME': [1, 2]}}}]) -}}
  {{- '\n\nA string goes in unquoted, with string="true". Any other value is JSON, with string="false". ' -}}
  {{- 'Finish any reasoning before you call.\n\n' -}}
  {{- '### Available Tool Schemas\n\n' if is_v4 else '<functions>\n' -}}
  {%- for tool in tools -%}
    {{- (tool.function | tojson) + '\n' -}}
  {%- endfor -%}
  {{- '' if is_v4 else '</functions>\n' -}}
{%- endif -%}

{%- for message in messages -%}
  {%- set content = message.content or '' -%}
  {%- if loop.first and has_system -%}
  {%- elif message.role == 'assistant' -%}
    {{- open_reply() -}}
    {%- if reasons and (loop.index0 > ns.question or (is_v4 and tools)) -%}
      {{- '<think>' + (message.reasoning_content or '') -}}
    {%- endif -%}
    {{- '</think>' + content -}}
    {%- if message.tool_calls -%}
      {{- '\n\n' + write_calls(message.tool_calls) -}}
    {%- endif -%}
    {{- '<｜end▁of▁sentence｜>' -}}
    {%- set ns.after = 'assistant' -%}
  {%- elif message.role == 'tool' and not is_v4 -%}
    {{- '' if ns.after == 'results' else '\n\n<function_results>' -}}
    {{- '\n<result>' + content + '</result>' -}}
    {%- set ns.after = 'results' -%}
  {%- else -%}
    {{- (open_reply() + '</think>') if ns.after == 'results' else '' -}}
    {{- '\n\n' if ns.after == 'user' else '<｜User｜>' -}}
    {{- ('<tool_result>' + content + '</tool_result>') if message.role == 'tool' else content -}}
    {%- set ns.after = 'user' -%}
  {%- endif -%}
{%- endfor -%}

{%- if add_generation_prompt -%}
  {{- open_reply() + ('<think>' if reasons else '</think>') -}}
{%- elif ns.after == 'results' -%}
  {{- '\n</function_results>' -}}
{%- endif -%}
)jinja";

// What the template needs to know of each kind of model.
constexpr std::pair<std::string_view, std::string_view> dsml_versions[] = {
    {"deepseek32 deepseek_v32", "{%- set is_v4 = false -%}\n{%- set block = 'function_calls' -%}"},
    {"deepseek4 deepseek_v4", "{%- set is_v4 = true -%}\n{%- set block = 'tool_calls' -%}"}};

// CogVLM was trained with its one picture before all the text. That is the chat's first file, and the marks
// are those of text/chat/attachments.cpp. Another program, which has no such marks, leaves the picture where
// it is.
constexpr const char* cogvlm_template = R"jinja(
{{- bos_token -}}
{%- for message in messages if 'QMedia0Q' in (message.content or '') -%}
  {{- 'QMediaFirstQ' -}}
{%- endfor -%}
{%- for message in messages -%}
  {%- set content = message.content or '' -%}
  {%- if message.role == 'assistant' -%}
    {{- ' Answer: ' + content.strip() + '\n' -}}
  {%- elif message.role == 'system' -%}
    {{- content + '\n' -}}
  {%- else -%}
    {{- 'Question: ' + content -}}
  {%- endif -%}
{%- endfor -%}
{{- ' Answer:' if add_generation_prompt else '' -}}
)jinja";

}  // namespace

void supply_chat_template(Settings& settings, std::string_view kind) {
    const char* key = "tokenizer.chat_template";
    if (settings.contains(key) || settings.contains("tokenizer.chat_template.default")) return;
    if (kind == "cogvlm") settings.set(key, cogvlm_template);
    for (const auto& [kinds, version] : dsml_versions) {
        if (has_word(kinds, kind)) settings.set(key, fmt::format("{}{}", version, dsml_template));
    }
}

}  // namespace taruca
