// Masks, GBNF, patterns, the builder and errors. What schemas mean is in tests/e2e/test_grammars.py.
#include <nlohmann/json.hpp>

#include <future>
#include <set>
#include <thread>

#include "support/support.h"
#include "text/grammar/exercise.h"

namespace taruca::testing {
namespace {

using Texts = std::vector<std::string>;
using Compiled = std::shared_ptr<const Grammar>;

const GrammarCompiler& compiler() {
    static const GrammarCompiler shared(small_tokenizer());
    return shared;
}

Compiled schema(std::string_view text, const SchemaOptions& options = {}) {
    return compiler().json_schema(OrderedJson::parse(text), options);
}

Compiled built(const GrammarCompiler::Recipe& recipe) {
    return GrammarCompiler(small_tokenizer()).build("", recipe);
}

void expect_language(const Compiled& grammar, const Texts& inside, const Texts& outside) {
    for (const std::string& text : inside) EXPECT_TRUE(grammar->matches(text)) << text;
    for (const std::string& text : outside) EXPECT_FALSE(grammar->matches(text)) << text;
}

std::string repeated(const std::string& text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
}

TEST(Gbnf, ReadsTheWholeDialect) {
    expect_language(
        compiler().gbnf(
            "# a list\r\nroot ::= item ( # nested\r\n \",\" item )* end-mark?\r\n"
            "item ::=\n [a-c]{2} | [^\\x00-~] |\n \"\\u65E5\\n\\\"\" | [-\\]x-]+ | \"<\" .{ 1, 2 } \">\"\n"
            "end-mark ::= \"!\"{2,} |"),
        {"ab", "é,日\n\"", "-]x!!!", "<😀\n>"}, {"", "a", "abc", "ab,", "ab!", "<>", "<abc>", "\xC3"});
}

TEST(Gbnf, SaysWhereAFaultIs) {
    const auto fails = [](const std::string& source, std::initializer_list<std::string_view> words) {
        return fails_with([&] { compiler().gbnf(source); }, words);
    };
    EXPECT_TRUE(fails("root ::= a\na ::= \"é\" b", {"line 2, column 11", "'b' is not defined"}));
    EXPECT_TRUE(fails("root ::= \"abc\n\n", {"line 1, column 10", "closing"}));
    EXPECT_TRUE(fails("root = \"a\"", {"column 6", "::="}));
    EXPECT_TRUE(fails("root ::= \"\\q\"", {"unknown escape"}));
    EXPECT_TRUE(fails("root ::= \"a\"{3,2}", {"exceeds"}));
    EXPECT_TRUE(fails("root ::= \"\xFF\"", {"UTF-8"}));
    EXPECT_TRUE(fails("root ::= <nothing>", {"not one token"}));
    EXPECT_TRUE(fails("root ::= <[99999]>", {"outside the vocabulary"}));
    EXPECT_TRUE(fails("start ::= \"a\"", {"'root'"}));
    EXPECT_TRUE(fails("root ::= sum\nsum ::= \" \"? sum \"+\" | \"1\"", {"'sum'", "left-recursive"}));
    EXPECT_TRUE(fails("root ::= \"a\" root", {"matches no text"}));
    EXPECT_TRUE(fails("root ::= " + repeated("(", 100'000), {"column 267", "nest deeper"}));
    EXPECT_TRUE(fails("root ::= " + repeated("[a-z] ", 2'000'000), {"column", "too large"}));
}

TEST(Gbnf, NamedTokensAreMatchedWholeAndNeverAsText) {
    const std::unique_ptr<Constraint> reply =
        compiler().gbnf("root ::= <think> !<[6]>* </think> .+ <[3-4,0]>")->start();
    EXPECT_FALSE(allows(reply->allowed(), first_byte_token + '<'));
    reply->accept(think_token);
    EXPECT_TRUE(allows(reply->allowed(), think_token));
    EXPECT_FALSE(allows(reply->allowed(), end_token));
    reply->accept(first_byte_token + 'x');
    reply->accept(end_think_token);
    EXPECT_FALSE(allows(reply->allowed(), think_token));
    EXPECT_FALSE(allows(reply->allowed(), call_token));
    EXPECT_TRUE(fails_with([&] { reply->accept(think_token); }, {"does not allow token 5"}));
    reply->accept(first_byte_token + 'y');
    reply->accept(quote_token);
    EXPECT_TRUE(allows(reply->allowed(), end_token));
}

TEST(Gbnf, BoundsDepthAndAmbiguityDoNotExplode) {
    const Compiled counted = compiler().gbnf("root ::= ([a-z]{1000}){1000000} | \"-\"{2000,2001}");
    expect_language(counted, {repeated("-", 2000), repeated("-", 2001)},
                    {repeated("-", 1999), repeated("-", 2002)});
    EXPECT_LT(counted->memory(), 1 << 20);
    expect_language(compiler().gbnf(R"x(root ::= "(" root ")" | "(" root "]" | "")x"),
                    {repeated("(", 200) + repeated(")]", 100)}, {repeated("(", 200) + repeated(")", 199)});
    expect_language(compiler().gbnf(R"(root ::= "a" root "b"? | "")"), {repeated("a", 300) + "bb"}, {"abb"});
    expect_language(compiler().gbnf("root ::= " + repeated("\"a\"? ", 2000) + "((\"b\"{1,9}){1,9}){1,9}"),
                    {repeated("a", 2000) + repeated("b", 729)},
                    {repeated("a", 2001) + "b", repeated("b", 730)});
    std::string chain = "root ::= r0\nr30000 ::= \"x\"\n";
    for (int rule = 0; rule < 30'000; ++rule) chain += fmt::format("r{} ::= r{}\n", rule, rule + 1);
    expect_language(compiler().gbnf(chain), {"x"}, {""});
}

// Random grammars, against the texts that plain enumeration derives from them.
TEST(Gbnf, AgreesWithEnumerationAndHasNoDeadEnds) {
    constexpr size_t longest = 5;
    using Language = std::set<std::string>;
    const auto join = [](const Language& left, const Language& right) {
        Language both;
        for (const std::string& first : left) {
            for (const std::string& second : right) {
                if (first.size() + second.size() <= longest) both.insert(first + second);
            }
        }
        return both;
    };
    Language all = {""};
    for (size_t length = 0; length < longest; ++length) all = join(all, {"", "a", "b"});

    const Texts symbols = {"root", "x", "y", "\"a\"", "\"b\"", "\"ab\"", "[ab]"},
                repeats = {"", "", "", "?", "{2}", "{1,2}", "*"};
    std::mt19937 random(1);
    int compiled = 0;
    for (int trial = 0; trial < 200; ++trial) {
        struct Alternative {
            size_t rule;
            std::vector<std::pair<size_t, size_t>> items;  // a symbol and a repeat
        };
        std::vector<Alternative> alternatives;
        std::string source;
        for (size_t index = 0; index < 6; ++index) {
            source += index % 2 == 0 ? "\n" + symbols[index / 2] + " ::= \"\"" : " | \"\"";
            alternatives.push_back({index / 2});
            for (size_t item = 0, count = random() % 4; item < count; ++item) {
                const size_t symbol = item == 0 && random() % 4 > 0 ? 3 + random() % 4 : random() % 7,
                             repeat = random() % 7;
                alternatives.back().items.emplace_back(symbol, repeat);
                source += " " + symbols[symbol] + repeats[repeat];
            }
        }
        std::vector<Language> languages = {{}, {}, {}, {"a"}, {"b"}, {"ab"}, {"a", "b"}};
        for (std::vector<Language> before; before != languages;) {
            before = languages;
            for (const auto& [rule, items] : alternatives) {
                Language texts = {""};
                for (const auto& [symbol, repeat] : items) {
                    Language maybe = before[symbol];
                    maybe.insert("");
                    constexpr std::array<int, 7> certain = {1, 1, 1, 0, 2, 1, 0},
                                                 possible = {0, 0, 0, 1, 0, 1, longest};
                    for (int count = 0; count < certain[repeat]; ++count) texts = join(texts, before[symbol]);
                    for (int count = 0; count < possible[repeat]; ++count) texts = join(texts, maybe);
                }
                languages[rule].merge(texts);
            }
        }
        Compiled grammar;
        if (fails_with([&] { grammar = compiler().gbnf(source); }, {"left-recursive"})) continue;
        if (!grammar) {
            EXPECT_TRUE(languages[0].empty()) << source;
            continue;
        }
        ++compiled;
        for (const std::string& text : all) {
            ASSERT_EQ(grammar->matches(text), languages[0].contains(text)) << source << "\n" << text;
            if (!grammar->start(text) || grammar->matches(text)) continue;
            ASSERT_TRUE(grammar->start(text + "a") || grammar->start(text + "b")) << source << "\n" << text;
        }
    }
    EXPECT_GT(compiled, 80);
}

TEST(Regex, SaysWhatItCannotDo) {
    for (const auto& [pattern, words] :
         std::vector<std::pair<std::string, std::string>>{{"(a)\\1", "column 5: back-references"},
                                                          {"a\\b", "column 2: word boundaries"},
                                                          {"a(?=b)", "lookahead"},
                                                          {"(?<!a)b", "lookbehind"},
                                                          {"[b-a]", "backwards"},
                                                          {"(a", "expected ')'"},
                                                          {"a)", "closes no group"},
                                                          {"a**", "nothing to repeat"},
                                                          {"\\p{Han}", "scripts"},
                                                          {"a^b", "matches no text"},
                                                          {repeated("(", 9999), "nest deeper"}})
        EXPECT_TRUE(fails_with([&text = pattern] { compiler().regex(text); }, {words}));
    expect_language(compiler().regex(R"(^\p{Lu}\u{1F600}\ud83d\ude00[\w\W]$)"), {"É😀😀é"}, {"é😀😀é"});
    expect_language(compiler().regex("[ab]*a[ab]{40}"), {"ba" + repeated("b", 40)}, {repeated("b", 42)});
}

Compiled bare_text(const std::string& source, bool is_regex = false) {
    return built([&](GrammarBuilder& builder) {
        return builder.raw_value(builder.schema({{"type", "string"}}, {}, {source, is_regex}),
                                 {.early = {"</p>"}, .opening = "<p>"});
    });
}

TEST(Lark, ReadsRulesTerminalsAndDirectives) {
    expect_language(bare_text(R"lark(
        // A comment
        ?start: "let"i NAME ["=" sum] -> binding  # another
              | "#" HEX~2..3
        sum.2: N (("+" | "-") N)*
        NAME: ("a".."c" | "\u00e9")+ /\/?x/i?
        HEX: DIGIT | "f"
        %import common.INT -> N
        %import common (DIGIT, WS_INLINE)
        %ignore WS_INLINE)lark"),
                    {"let a", " LET  abé/X = 12 + 3-4 ", "#1f", "# f 0 0"},
                    {"let", "let d", "let a b", "let a = 1 2", "let a = 1 +", "#1", "#1111", "let a\n"});
    expect_language(bare_text(R"(start: /\w+/ "\n" /.*/)"), {"é1\n\r\u2028"}, {"-\n", "a\n\n", "a\n</p>"});
    expect_language(bare_text(R"(^\d{2}-[a-z]+$)", true), {"12-ab"}, {"12-ab\n", "x12-ab"});
}

TEST(Lark, SaysWhatItCannotDo) {
    for (const auto& [source, words] : std::vector<std::pair<std::string, std::string>>{
             {"start: a\na: \"(\" a? \")\"", "line 2, column 9: 'a' is recursive"},
             {"start: b", "'b' is not defined"},
             {"a: \"x\"", "no rule named 'start'"},
             {"start: \"x\"\nstart: \"y\"", "twice"},
             {"start: \"x", "expected '\"'"},
             {"start: /a(?=b)/", "lookahead"},
             {"start: /a", "expected '/'"},
             {"start: \"x\" }", "expected an item"},
             {"%declare A", "only %import"},
             {"%import python.NAME", "'common'"},
             {"start: /[ab]*a[ab]{40}/", "too large"},
             {"start: " + repeated("(", 9999), "nest deeper"}})
        EXPECT_TRUE(fails_with([&text = source] { bare_text(text); }, {words}));
}

TEST(Masks, AgreeWithTryingEveryToken) {
    const std::vector<Compiled> grammars = {
        schema("{}"),
        schema(R"({"type": "string", "minLength": 15, "maxLength": 30})"),
        schema(R"({"type": "string", "maxLength": 6})"),
        schema(R"({"type": "string", "pattern": "^[a-c]+é?$", "minLength": 16, "maxLength": 32})"),
        schema(
            R"({"type": "object", "properties": {"name": {"enum": ["日本", "😀"]}, "a": {"minimum": 10}}, "required": ["a"]})"),
        compiler().regex("[^a日]{3,20}[ぁ-ゟ\\x00]|[a-z ]+\\n"),
        compiler().gbnf("root ::= ([a-m] | upper | \"é\")* \"a\" [^\\n]\nupper ::= [n-z]"),
        built([](GrammarBuilder& builder) {
            return builder.sequence(
                {builder.text_without({"</p>"}), builder.literal("</p>"), builder.regex("y+")});
        })};
    std::mt19937 random(2);
    for (const Compiled& grammar : grammars) {
        for (int walk = 0; walk < 4; ++walk) {
            const auto reply = random_reply(*grammar, random, 24,
                                            [&](std::span<const uint64_t> mask, const std::string& text) {
                                                EXPECT_EQ(mask_fault(*grammar, mask, text), "");
                                                EXPECT_FALSE(allows(mask, call_token));
                                            });
            EXPECT_TRUE(is_valid_utf8(reply.value_or("")));
        }
    }
}

TEST(Masks, AfterADraftAreThoseThatTheReplyWillHave) {
    const Compiled grammar = schema(R"({"type": "array", "items": {"enum": ["ab", "ac", 10]}})");
    const auto copy = [](std::span<const uint64_t> mask) { return std::vector(mask.begin(), mask.end()); };
    const std::unique_ptr<Constraint> reply = grammar->start("[");
    reply->accept(first_byte_token + '"');
    for (const std::string draft : {"", "a", "ab\",1", "ac", "ab\"", "a"}) {
        std::vector<Token> tokens;
        for (const char byte : draft) tokens.push_back(first_byte_token + byte);
        EXPECT_EQ(copy(reply->allowed_after(tokens)), copy(grammar->start("[\"" + draft)->allowed()))
            << draft;
    }
    reply->accept(first_byte_token + 'a');
    EXPECT_EQ(copy(reply->allowed_after({})), copy(reply->allowed()));
}

TEST(Masks, LookingAheadGivesUpLongBeforeTheReplyWould) {
    const Compiled grammar = compiler().gbnf(R"(root ::= "a" root root "b"? | "a" root "c" root | "")");
    const std::unique_ptr<Constraint> reply = grammar->start();
    int length = 0;
    for (; length < 2000 && !reply->allowed_after({}).empty(); ++length)
        reply->accept(first_byte_token + 'a');
    EXPECT_GT(length, 5);
    ASSERT_LT(length, 2000);
    reply->accept(first_byte_token + 'a');
    EXPECT_TRUE(allows(reply->allowed(), first_byte_token + 'b'));
    EXPECT_TRUE(reply->allowed_after({}).empty());
}

TEST(Masks, AreExactAtEveryDistanceFromABound) {
    for (const char* pattern : {"", R"(, "pattern": "^(aa)*$")"}) {
        const Compiled grammar =
            schema(fmt::format(R"({{"type": "string", "minLength": 21, "maxLength": 41{}}})", pattern));
        for (std::string text = "\""; text.size() <= 41; text += 'a')
            EXPECT_EQ(mask_fault(*grammar, grammar->start(text)->allowed(), text), "");
    }
}

TEST(Masks, AdmitOnlyValidUtf8) {
    const Compiled anything = compiler().gbnf("root ::= .*");
    for (const char* bad :
         {"\x80", "\xC0", "\xC1", "\xE0\x9F", "\xED\xA0", "\xF0\x8F", "\xF4\x90", "\xF5", "\xC3z"})
        EXPECT_EQ(anything->start(bad), nullptr);
    expect_language(anything, {"\xE0\xA0\x80", "\xED\x9F\xBF", "\xF4\x8F\xBF\xBF"}, {"\xE6\x97"});
}

TEST(Builder, ProseRunsUntilAMarker) {
    const Compiled grammar = built([](GrammarBuilder& builder) {
        const Piece call = builder.sequence(
            {builder.choice({builder.marker("[CALL]to="), builder.marker("<p>")}), builder.regex("\\d")});
        return builder.sequence({builder.prose({"[CALL]to=", "<p>"}), builder.optional(call)});
    });
    expect_language(grammar, {"", "a <<p <|q|> [CALL]t", "<<p>1", "so[CALL]to=2"},
                    {"<p>", "<p>x", "[CALL]to=x", "<p>1 "});
    const std::unique_ptr<Constraint> reply = grammar->start("Hello");
    for (const Token token : {end_token, call_token, quote_token, think_token})
        EXPECT_TRUE(allows(reply->allowed(), token));
    EXPECT_FALSE(allows(grammar->start("<p>")->allowed(), end_token));
}

TEST(Builder, AMarkerNeedsItsControlToken) {
    const Compiled grammar =
        built([](GrammarBuilder& builder) { return builder.marker("[CALL]<think></s>"); });
    const std::unique_ptr<Constraint> reply = grammar->start();
    EXPECT_FALSE(allows(reply->allowed(), first_byte_token + '['));
    reply->accept(call_token);
    EXPECT_TRUE(allows(reply->allowed(), first_byte_token + '<'));
    EXPECT_FALSE(allows(reply->allowed(), end_token));
    reply->accept(think_token);
    EXPECT_TRUE(allows(reply->allowed(), end_token));
}

const char* const tool =
    R"({"type": "object", "required": ["text"], "$defs": {"n": {"type": ["integer", "null"]}},
    "properties": {"text": {"type": "string", "maxLength": 9}, "count": {"$ref": "#/$defs/n"}, "mode": {"enum": ["a\"b", 2.5]},
                   "point": {"properties": {"on": {"type": "boolean"}, "id": {"type": "string"}}, "type": "object"}}})";

TEST(Builder, LaysOutPropertiesAsXml) {
    const Compiled grammar = built([](GrammarBuilder& builder) {
        const auto layout = [&](Piece name, Schema value) {
            return builder.sequence({builder.literal("<"), name, builder.literal(">"),
                                     builder.raw_value(value, {.anywhere = {"</p>"}}),
                                     builder.literal("</p>")});
        };
        return builder.properties(builder.schema(OrderedJson::parse(tool), {.closed = true}), layout,
                                  builder.literal("\n"));
    });
    expect_language(grammar,
                    {"<text>\t\"0\\7\n</p>", "<mode>a\"b</p>\n<text></p>\n<count>null</p>",
                     "<text><</p>\n<point>{\"on\": true}</p>"},
                    {"", "<text>0123456789</p>", "<text></p>\n<text></p>", "<text></p>\n<count>x</p>",
                     "<text></p>\n<other>1</p>", "<text></p></p>"});
}

TEST(Builder, WritesValuesInOtherSyntaxes) {
    const auto value = [](const ValueSyntax& syntax) {
        return built([&](GrammarBuilder& builder) {
            return builder.value(builder.schema(OrderedJson::parse(tool)), syntax);
        });
    };
    expect_language(value({.quote = "<|q|>", .bare_keys = true}),
                    {"{mode:<|q|>a\"b<|q|>,point:{id:<|q|>\n<|q|>},text:<|q|><|q|>,more:[1]}",
                     "{text:<|q|>a<|q|>b<|q|>}"},
                    {R"({text:"a"})", "{text:<|q|>a<|q|>,<|q|>}"});
    expect_language(value({.python = true}),
                    {R"({'text': 'it\'s "a"', "count": None, 'point': {'on': True}})"}, {"{'text': 'a\"}"});
}

TEST(Builder, TellsAPropertysTypes) {
    const OrderedJson document = OrderedJson::parse(tool);
    const JsonTypes count = property_types(document, "count"), mode = property_types(document, "mode");
    EXPECT_TRUE(count.integer && count.null && !count.number && !count.string);
    EXPECT_TRUE(mode.string && mode.number && !mode.null);
    EXPECT_TRUE(property_types(document, "unknown").array);
    EXPECT_TRUE(property_types(OrderedJson::parse(R"({"$ref": 3})"), "any").string);
}

TEST(Schemas, StrictRefusesWhatLenientDropsWithAWarning) {
    for (const auto& [keyword, value] :
         std::vector<std::pair<std::string, std::string>>{{"pattern", R"("(a)\\1")"},
                                                          {"pattern", R"("a.{30}$")"},
                                                          {"uniqueItems", "true"},
                                                          {"contains", "{}"},
                                                          {"type", R"("text")"},
                                                          {"$ref", R"("other.json")"},
                                                          {"$ref", R"("#/properties/a~1b")"},
                                                          {"maxLength", "-1"},
                                                          {"minProperties", "3"},
                                                          {"format", R"("regex")"}}) {
        const std::string text = fmt::format(
            R"({{"properties": {{"a/b": {{"{}": {}}}, "n": {{"type": "null"}}}}}})", keyword, value);
        const std::string path = "#/properties/a~1b/" + keyword;
        EXPECT_TRUE(fails_with([&] { schema(text, {.name = "tool 'f'"}); }, {"tool 'f'", path}));
        const Compiled lenient = schema(text, {.strict = false});
        ASSERT_EQ(lenient->warnings().size(), 1) << text;
        EXPECT_NE(lenient->warnings()[0].find(path), std::string::npos);
        expect_language(lenient, {R"({"a/b": 1, "n": null})"}, {R"({"n": 1})"});
    }
}

TEST(Schemas, ImpossibleOrEnormousOnesFail) {
    EXPECT_TRUE(
        fails_with([] { schema(R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})"); }, {"no value"}));
    EXPECT_TRUE(fails_with(
        [] { schema(R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})"); },
        {"no value"}));
    OrderedJson wide, deep = {{"$ref", "#/$defs/0"}};
    for (int index = 0; index < 1000; ++index) {
        wide["allOf"][index % 40]["anyOf"].push_back({{"required", {std::to_string(index)}}});
        deep["$defs"][std::to_string(index)]["$ref"] = fmt::format("#/$defs/{}", index + 1);
    }
    EXPECT_TRUE(fails_with([&] { compiler().json_schema(wide); }, {"#/allOf", "alternatives"}));
    EXPECT_TRUE(fails_with([&] { compiler().json_schema(deep); }, {"#/$defs/255/$ref", "nest deeper"}));
}

TEST(Schemas, LargeBoundsAndManyPropertiesStaySmall) {
    OrderedJson document = {{"additionalProperties", false}};
    std::string backwards;
    for (int index = 0; index < 100; ++index) {
        document["properties"][fmt::format("p{}", index)] = {{"type", "string"}, {"maxLength", 2000}};
        backwards += fmt::format(R"("p{}":"",)", 99 - index);
    }
    document["properties"]["list"] = {{"maxItems", 1'000'000}};
    const Compiled grammar = compiler().json_schema(document);
    EXPECT_LT(grammar->memory(), 300'000);
    expect_language(grammar, {"{" + backwards + R"("list":[1]})", R"({"p7":")" + repeated("é", 2000) + "\"}"},
                    {R"({"p7":")" + repeated("é", 2001) + "\"}", R"({"p7":"","p7":""})"});
}

// Comparing every pair would run out of the budget, and throw.
TEST(Schemas, LongListsTakeLinearWork) {
    constexpr int count = 4000;
    OrderedJson constants, tagged = {{"type", "object"}}, names;
    for (int index = 0; index < count; ++index) {
        const std::string name = fmt::format("n{}", index);
        constants["oneOf"].push_back({{"const", name}});
        tagged["oneOf"].push_back({{"required", {"id", "kind"}},
                                   {"additionalProperties", false},
                                   {"properties", {{"id", {{"const", 1}}}, {"kind", {{"const", name}}}}}});
        for (const char* more : {"", "a", "b"}) names.push_back(name + more);
    }
    constants["oneOf"].push_back({{"enum", {"n7", 1}}});
    expect_language(compiler().json_schema(constants), {R"("n3999")", "1"}, {R"("n7")", R"("n4000")"});
    expect_language(compiler().json_schema(tagged), {R"({"id": 1, "kind": "n7"})"},
                    {R"({"id": 1, "kind": "n"})"});
    const OrderedJson listed = {{"enum", names}};
    expect_language(compiler().json_schema({{"enum", names}, {"allOf", OrderedJson::array({listed})}}),
                    {R"("n7a")"}, {"1"});
    expect_language(compiler().json_schema({{"items", listed}, {"uniqueItems", true}}), {R"(["n1", "n2"])"},
                    {R"(["n1", "n1"])"});
    expect_language(compiler().json_schema({{"propertyNames", listed}}), {R"({"n1": 1})"}, {R"({"n": 1})"});
    names.push_back("last");
    expect_language(compiler().json_schema({{"enum", names}, {"not", listed}}), {R"("last")"}, {R"("n1")"});
}

TEST(Schemas, AnExactOrderLeavesEnoughForTheMinimum) {
    const Compiled grammar =
        schema(R"({"minProperties": 2, "maxProperties": 3, "required": ["b"], "type": "object",
        "properties": {"d": {}, "c": {}, "b": {}, "a": {}}})",
               {.closed = true, .order = PropertyOrder::exact});
    expect_language(grammar, {R"({"d":1,"b":1})", R"({"b":1,"a":1})", R"({"d":1,"c":1,"b":1})"},
                    {R"({"b":1})", R"({"c":1,"d":1,"b":1})", R"({"d":1,"c":1,"b":1,"a":1})"});
    const Compiled free = schema(R"({"minProperties": 2, "properties": {"c": {}, "b": {}, "a": {}}})",
                                 {.closed = true, .order = PropertyOrder::exact});
    EXPECT_NE(free->start(R"({"b)"), nullptr);
    EXPECT_EQ(free->start(R"({"a)"), nullptr);
}

TEST(Schemas, WhiteSpaceAndDigitsAreBounded) {
    expect_language(schema("{}"), {"[\n" + repeated(" ", 40) + "1\n]", "{ }"},
                    {"[\n" + repeated(" ", 41) + "1]", "[\n\n1]", "[  ]", "1 ", repeated("1", 40), "1e999",
                     R"("\ud83d")"});
}

TEST(Schemas, ReadsOpenApisSpellings) {
    expect_language(schema(R"({"type": "STRING", "nullable": true})"), {R"("12")", "null"}, {"12"});
    expect_language(schema(R"({"type": "string", "nullable": false})"), {R"("12")"}, {"null"});
}

TEST(Compiler, RemembersTheLatestGrammars) {
    const GrammarCompiler own(small_tokenizer());
    const Compiled kept = own.regex("kept"), dropped = own.regex("dropped");
    for (int index = 0; index < 100; ++index) {
        own.regex(std::to_string(index));
        EXPECT_EQ(own.regex("kept"), kept);
    }
    EXPECT_NE(own.regex("dropped"), dropped);
    EXPECT_NE(schema("{}"), schema("{}", {.closed = true}));
}

TEST(Compiler, ACompilationStallsNobody) {
    std::promise<void> has_started, may_finish;
    const std::jthread slow([&] {
        compiler().build("slow", [&](GrammarBuilder& builder) {
            has_started.set_value();
            may_finish.get_future().wait();
            return builder.literal("a");
        });
    });
    has_started.get_future().wait();
    std::vector<std::future<std::optional<std::string>>> replies(4);
    for (auto& reply : replies) {
        reply = std::async(std::launch::async, [] {
            std::mt19937 random(3);
            return random_reply(*schema(tool, {.closed = true}), random, 1000);
        });
    }
    std::set<std::optional<std::string>> distinct;
    for (auto& reply : replies) distinct.insert(reply.get());
    may_finish.set_value();
    EXPECT_EQ(distinct.size(), 1);
    EXPECT_TRUE(distinct.begin()->has_value());
}

}  // namespace
}  // namespace taruca::testing
