#pragma once

#include <string_view>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace taruca::jinja {

// Reads lexemes, and the expressions that they make, into a Syntax.
class ExpressionParser {
public:
    ExpressionParser(std::vector<Lexeme> lexemes, Syntax& syntax)
        : lexemes_(std::move(lexemes)), syntax_(syntax) {}

    const Lexeme& peek(size_t ahead = 0) const {
        return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
    }
    const Lexeme& take();
    // `word` is a name or a symbol.
    bool at(std::string_view word, size_t ahead = 0) const;
    bool accept(std::string_view word);
    void expect(std::string_view word);
    const Lexeme& expect(LexemeKind kind, std::string_view expected);
    [[noreturn]] void reject(std::string_view expected) const;

    Expression* expression();
    // Expressions with commas between, or just one. A for loop reads the `if` after them itself.
    Expression* tuple(bool with_conditional = true);
    // What is assigned to: names, perhaps in tuples, or a namespace's attribute.
    Expression* target();
    Expression* variable();
    // What follows a `|`.
    Expression* filter(const Expression* subject);

    Expression* node(ExpressionKind kind, std::initializer_list<const Expression*> operands = {});
    Expression* literal(const Value& value);
    Expression* keyword(Text name, const Expression* value);
    void add_operand(Expression* parent, const Expression* operand) const;
    Text store(std::string text);

    // How often `varargs` and `kwargs` have been read. Only a macro that reads one takes extra arguments.
    int varargs_uses = 0;
    int kwargs_uses = 0;

    // One level of the parser's own recursion.
    class Descent {
    public:
        explicit Descent(ExpressionParser& parser);
        ~Descent() { --depth_; }
        Descent(const Descent&) = delete;
        Descent& operator=(const Descent&) = delete;

    private:
        int& depth_;
    };

private:
    Expression* logical(ExpressionKind kind);
    Expression* inversion();
    Expression* binary(int level);
    std::optional<Operator> accept_operator(int level);
    Expression* unary(bool with_filters);
    Expression* primary();
    Expression* number();
    Expression* bracketed();
    Expression* postfix(Expression* subject);
    Expression* subscript(const Expression* subject);
    Expression* test(const Expression* subject);
    Expression* with_arguments(Expression* callee);
    // Whether another item follows, in a list that ends with `close`. It reads the comma or the end.
    bool more_items(std::string_view close, bool first);

    std::vector<Lexeme> lexemes_;
    Syntax& syntax_;
    size_t next_ = 0;
    int depth_ = 0;
};

}  // namespace taruca::jinja
