#include "text/jinja/printing.h"

#include <cmath>

#include "base/error.h"
#include "base/utf8.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace taruca::jinja {
namespace {

// fmt picks the same digits and the same notation as Python, but leaves out ".0".
std::string float_text(double number) {
    if (std::isnan(number)) return "nan";
    const std::string text = fmt::format("{}", number);
    return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

// Appends `text` in quotes. escape(code) gives a character's replacement, or nothing to keep it.
template <class Escape>
void append_quoted(Heap& heap, TextBuilder& output, Text text, char quote, Escape escape) {
    heap.spend(text.size / 2);
    const std::string_view bytes = text.view();
    output.append({&quote, 1});
    size_t copied = 0;
    for (size_t offset = 0; offset < bytes.size();) {
        const Utf8Character character = decode_utf8(bytes.substr(offset));
        const char32_t code = character.code;
        if (code < ' ' || code > '~' || code == '\\' || code == static_cast<char32_t>(quote)) {
            if (const std::string replacement = escape(code); !replacement.empty()) {
                heap.spend(4);
                output.append(text.slice(copied, offset));
                output.append(replacement, text.origin_at(offset));
                copied = offset + character.length;
            }
        }
        offset += character.length;
    }
    output.append(text.slice(copied, text.size));
    output.append({&quote, 1});
}

std::string python_escape(uint32_t code) {
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (code >= ' ' && code <= '~') return {'\\', static_cast<char>(code)};
    if (is_printable(code)) return {};
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code, bool ensure_ascii) {
    if (code > '~' && !ensure_ascii) return {};
    if (const size_t index = std::u32string_view(U"\"\\\b\f\n\r\t").find(code); index != std::string::npos) {
        return {'\\', "\"\\bfnrt"[index]};
    }
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

// Returns false if `value` is not a number.
bool append_number(Heap& heap, TextBuilder& output, const Value& value) {
    if (value.is<int64_t>()) {
        output.append(std::to_string(*value.as<int64_t>()));
    } else if (value.is<double>()) {
        heap.spend(8);
        output.append(float_text(*value.as<double>()));
    } else if (value.is<LongInteger>()) {
        output.append(value.as<LongInteger>()->digits);
    } else {
        return false;
    }
    return true;
}

struct ReprWriter {
    Heap& heap;
    TextBuilder output{heap};

    void write(const Value& value, int depth) {
        if (append_number(heap, output, value)) return;
        if (const Text* text = value.as<Text>()) {
            const std::string_view bytes = text->view();
            const bool double_quotes =
                bytes.find('\'') != std::string::npos && bytes.find('"') == std::string::npos;
            if (text->safe) output.append("Markup(");
            append_quoted(heap, output, *text, double_quotes ? '"' : '\'', python_escape);
            if (text->safe) output.append(")");
        } else if (value.is<bool>()) {
            output.append(value.truthy() ? "True" : "False");
        } else if (value.is<None>() || value.is<Undefined>()) {
            output.append(value.is<None>() ? "None" : "Undefined");
        } else if (value.is<List>() && value.as<List>()->kind != ListKind::generator) {
            write_list(*value.as<List>(), depth + 1);
        } else if (const Dict* dict = value.as_dict()) {
            write_dict(*dict, depth + 1);
        } else if (const Namespace* space = value.as<Namespace>()) {
            output.append("<Namespace ");
            write_dict(*space->attributes, depth + 1);
            output.append(">");
        } else {
            output.append(fmt::format("<{}>", value.type_name()));  // Python would print an address
        }
    }

    void write_list(const List& list, int depth) {
        check_nesting(depth, "a value");
        const bool tuple = list.kind == ListKind::tuple;
        if (!list.indexable()) output.append(std::string(Value(list).type_name()) + "(");
        output.append(tuple ? "(" : "[");
        for (size_t index = 0; index < list.size; ++index) {
            if (index > 0) output.append(", ");
            write(list[index], depth);
        }
        output.append(!tuple ? "]" : list.size == 1 ? ",)" : ")");
        if (!list.indexable()) output.append(")");
    }

    void write_dict(const Dict& dict, int depth) {
        check_nesting(depth, "a value");
        output.append("{");
        for (const Dict::Entry& entry : dict.entries()) {
            if (&entry != dict.entries().data()) output.append(", ");
            write(entry.key, depth);
            output.append(": ");
            write(entry.value, depth);
        }
        output.append("}");
    }
};

struct JsonWriter {
    Heap& heap;
    const JsonStyle& style;
    TextBuilder output{heap};

    void write(const Value& value, int depth) {
        if (const Text* text = value.as<Text>()) {
            append_quoted(heap, output, *text, '"',
                          [&](char32_t code) { return json_escape(code, style.ensure_ascii); });
        } else if (const double* number = value.as<double>(); number != nullptr && !std::isfinite(*number)) {
            output.append(std::isnan(*number) ? "NaN" : *number > 0 ? "Infinity" : "-Infinity");
        } else if (value.is<bool>()) {
            output.append(value.truthy() ? "true" : "false");
        } else if (value.is<None>()) {
            output.append("null");
        } else if (const List* list = value.as<List>(); list != nullptr && list->indexable()) {
            write_items("[", "]", list->size, depth, [&](size_t index) { write((*list)[index], depth + 1); });
        } else if (const Dict* dict = value.as_dict()) {
            write_dict(*dict, depth);
        } else if (!append_number(heap, output, value)) {
            value.require_defined();
            fail("cannot write {} as JSON", value.type_name());
        }
    }

    void write_dict(const Dict& dict, int depth) {
        List positions{.size = static_cast<uint32_t>(dict.size())};
        if (style.sort_keys)
            positions = sort_by(heap, positions, dict_view(heap, dict, ListKind::dict_keys), false);
        write_items("{", "}", dict.size(), depth, [&](size_t index) {
            const Dict::Entry& entry = dict.entries()[*positions[index].as_integer()];
            const std::string_view quote = entry.key.is<Text>() ? "" : "\"";
            output.append(quote);
            write(entry.key, depth + 1);
            output.append(quote);
            output.append(style.key_separator);
            write(entry.value, depth + 1);
        });
    }

    template <class WriteItem>
    void write_items(std::string_view open, std::string_view close, size_t count, int depth,
                     WriteItem write_item) {
        check_nesting(depth + 1, "a value");
        output.append(open);
        for (size_t index = 0; index < count; ++index) {
            if (index > 0) output.append(style.item_separator);
            start_line(depth + 1);
            write_item(index);
        }
        if (count > 0) start_line(depth);
        output.append(close);
    }

    void start_line(int depth) {
        if (!style.indent) return;
        output.append("\n");
        output.repeat(*style.indent, depth);
    }
};

}  // namespace

Text to_text(Heap& heap, const Value& value) {
    if (value.is<Text>()) return *value.as<Text>();
    return value.is<Undefined>() ? Text() : to_repr(heap, value);
}

Text to_repr(Heap& heap, const Value& value) {
    ReprWriter writer{heap};
    writer.write(value, 0);
    return writer.output.text();
}

Text to_json(Heap& heap, const Value& value, const JsonStyle& style) {
    JsonWriter writer{heap, style};
    writer.write(value, 0);
    return writer.output.text();
}

}  // namespace taruca::jinja
