#include <fstream>
#include <set>

#include "engine/rig.h"
#include "os/file.h"

namespace taruca::testing {
namespace {

namespace fs = std::filesystem;

class EachMix : public ::testing::TestWithParam<unsigned> {
protected:
    bool needs_snapshots() const { return (GetParam() & 6) != 0; }
    bool has_state() const { return (GetParam() & 4) != 0; }
    RigOptions roomy() const {
        return {.capacity = {.rows = 100, .pages = pages_of(GetParam(), {400, 400, 40})}};
    }

    RigOptions on_disk(RigOptions options, uint64_t max_bytes = 1 << 30, uint8_t model = 0) const {
        options.adjust = [=, this](EngineSetup& setup) { setup.disk = {folder(), max_bytes, {model}}; };
        return options;
    }
    fs::path folder() const { return temporary_.path() / "pages"; }
    std::vector<fs::path> files() const {
        std::vector<fs::path> paths(fs::directory_iterator(folder()), {});
        std::ranges::sort(paths);
        return paths;
    }

    static int reused_by(Rig& rig, const Request& request) {
        const Reply reply = rig.complete(request);
        EXPECT_EQ(reply.tokens, rig.expected(request).tokens);
        return reply.outcome->reused_tokens;
    }

private:
    TemporaryFolder temporary_;
};
INSTANTIATE_TEST_SUITE_P(Pages, EachMix, ::testing::ValuesIn(all_mixes));

TEST_P(EachMix, ALaterTurnResumesFromTheEndOrTheNearestBoundary) {
    Rig rig(roomy());
    const Request first{.prompt = random_tokens(500, 1), .max_tokens = 20, .boundaries = {110, 310}};
    const Tokens text = first.prompt + rig.complete(first).tokens;
    EXPECT_EQ(reused_by(rig, {text + random_tokens(30, 2), 5}), 519);
    EXPECT_EQ(reused_by(rig, first), 499);

    Tokens edited = first.prompt;
    edited[400] ^= 1;
    const int reused = reused_by(rig, {edited, 5});
    // A window's last page serves to its end.
    EXPECT_EQ(reused, has_state() ? 310 : needs_snapshots() ? 320 : 400);
    edited[200] ^= 1;
    EXPECT_EQ(reused_by(rig, {edited, 5}), has_state() ? 110 : needs_snapshots() ? 128 : 200);
}

TEST_P(EachMix, ATextWithNoBoundariesHasSnapshotsAtIntervalsAndWhereTextsPart) {
    Rig rig(roomy());
    Tokens text = random_tokens(2600, 1);
    rig.reused_by(text);
    text[2300] ^= 1;
    EXPECT_GE(rig.reused_by(text), 2048);
    text[2300] ^= 2;
    if ((GetParam() & 1) == 0) return;  // only full pages show where texts part
    EXPECT_EQ(rig.reused_by(text), 2300);
}

TEST_P(EachMix, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
    Rig rig(roomy());
    const Tokens shared = random_tokens(333, 1);
    std::map<RequestId, Request> requests;
    for (const Token token : {1, 2, 3, 3}) {
        const Request request{shared + Tokens(10, token), 1, {.seed = requests.size()}};
        requests[rig.engine.submit(request)] = request;
    }
    rig.drain();
    EXPECT_LE(rig.executor.rows_run, 333 + 4 * 10);
    for (const auto& [id, request] : requests)
        EXPECT_EQ(rig.replies[id].tokens, rig.expected(request).tokens);
}

TEST_P(EachMix, ShortRequestsDoNotEvictALongConversation) {
    Rig rig({.capacity = {.rows = 64, .pages = pages_of(GetParam(), {54, 12, 6})}});
    const Tokens conversation = random_tokens(1500, 1);
    rig.reused_by(conversation);
    for (unsigned seed = 2; seed < 20; ++seed)
        rig.complete({.prompt = random_tokens(50, seed), .max_tokens = 10, .boundaries = {20}});
    EXPECT_EQ(rig.reused_by(conversation + Tokens{1}), 1500);
}

TEST_P(EachMix, AnAbandonedConversationGivesWayInTheEnd) {
    Rig rig({.capacity = {.rows = 64, .pages = pages_of(GetParam(), {16, 9, 5})}});
    rig.reused_by(random_tokens(500, 1));
    int reused = 0;
    for (int turn = 0; turn < 20; ++turn) reused = rig.reused_by(random_tokens(100, 2 + turn % 2));
    EXPECT_EQ(reused, 99);
}

TEST_P(EachMix, TheCacheIsKeyedByEmbeddingsAndLoraScales) {
    Rig rig(roomy());
    const auto with = [](float value, std::vector<float> lora_scales, Token placeholder = 0) {
        return Request{.prompt = random_tokens(50, 1) + Tokens(5, placeholder) + random_tokens(20, 2),
                       .max_tokens = 3,
                       .lora_scales = std::move(lora_scales),
                       .embeddings = {{50, 1, std::make_shared<std::vector<float>>(5, value)}},
                       .boundaries = {50}};
    };
    EXPECT_EQ(reused_by(rig, with(1, {})), 0);
    EXPECT_EQ(reused_by(rig, with(1, {0, 0}, 7)), 74);
    EXPECT_EQ(reused_by(rig, with(2, {})), 50);
    EXPECT_EQ(reused_by(rig, with(1, {1})), 0);
    EXPECT_EQ(reused_by(rig, with(1, {0, 1})), 0);
    EXPECT_EQ(reused_by(rig, with(1, {1, 0})), 74);
}

TEST_P(EachMix, ARequestCanStayOutOfTheCache) {
    Rig rig(roomy());
    const Request outside{.prompt = random_tokens(200, 1), .max_tokens = 5, .use_cache = false};
    reused_by(rig, outside);
    EXPECT_EQ(rig.engine.statistics().cached_bytes, 0);
    EXPECT_EQ(reused_by(rig, {outside.prompt, 5}), 0);
    EXPECT_EQ(reused_by(rig, outside), 0);
}

TEST(Cache, WindowedLayersTouchOnlyTheirWindowAndARecurrenceOneState) {
    Rig rig({.capacity = {.rows = 64, .pages = {0, 400, 40}}, .window = 64});
    rig.complete({.prompt = random_tokens(3000, 1), .max_tokens = 500, .use_cache = false});
    EXPECT_EQ(rig.executor.written.windowed.size(), 2 + 2);
    EXPECT_EQ(rig.executor.written.state.size(), 1);
}

TEST(Cache, ASharedPoolGrowsOnlyToItsPeakAndItsSpare) {
    Rig rig({.capacity = {.pages = {1000}},
             .adjust = [](EngineSetup& setup) { setup.model.layout.spare = {{5}}; }});
    for (unsigned seed = 0; seed < 30; ++seed) rig.reused_by(random_tokens(320, seed));
    EXPECT_EQ(rig.executor.written.full.size(), 10 + 5);
}

TEST_P(EachMix, AConversationSurvivesARestart) {
    const Request first{.prompt = random_tokens(300, 1), .max_tokens = 20, .boundaries = {110}};
    const Tokens text = first.prompt + Rig(on_disk(roomy())).complete(first).tokens;
    Rig other_model(on_disk(roomy(), 1 << 30, 1));
    EXPECT_EQ(reused_by(other_model, first), 0);

    Rig rig(on_disk(roomy()));
    EXPECT_GT(rig.engine.statistics().disk_bytes, 0);
    EXPECT_EQ(reused_by(rig, {text + Tokens{1, 2}, 5}), 319);
    EXPECT_EQ(rig.executor.rows_run, 3 + 4);
    Tokens edited = first.prompt;
    edited[115] ^= 1;
    EXPECT_EQ(reused_by(rig, {edited, 5}), has_state() ? 110 : 115);
}

TEST_P(EachMix, DamagedFilesAreIgnoredAndReplaced) {
    const Request request{random_tokens(100, 1), 1};
    Rig(on_disk(roomy())).complete(request);
    const std::vector<fs::path> paths = files();
    int damaged = 0;
    for (const fs::path& path : paths) {
        const std::string original = read_file(path);
        for (const size_t place : {size_t{8}, size_t{14}, size_t{17}, size_t{90}, size_t{340},
                                   original.size() - 1, original.size()}) {
            std::string bytes = original;
            if (place < bytes.size()) bytes[place] ^= 1;
            if (place == bytes.size()) bytes.resize(bytes.size() / 2);
            std::ofstream(path, std::ios::binary) << bytes;
            {
                Rig rig(on_disk(roomy()));
                if (reused_by(rig, request) < 99) ++damaged;
            }
            Rig healed(on_disk(roomy()));
            ASSERT_EQ(reused_by(healed, request), 99);
        }
    }
    EXPECT_GE(damaged, 6);
}

TEST_P(EachMix, TheFolderStaysWithinItsBoundAndKeepsOtherFiles) {
    constexpr uint64_t bound = 64 * 4096;
    fs::create_directory(folder());
    std::ofstream(folder() / "notes.page") << "mine";
    for (unsigned seed = 0; seed < 40; ++seed) {
        Rig(on_disk(roomy(), bound, seed % 2)).reused_by(random_tokens(200, seed));
        ASSERT_LE(files().size(), 64 + 1);
    }
    EXPECT_GT(files().size(), 32);
    EXPECT_EQ(read_file(folder() / "notes.page"), "mine");
}

// Two engines at once stand for two processes: each loses files to the other's trimming.
TEST_P(EachMix, RepliesDoNotDependOnWhatIsOnDisk) {
    Coverage coverage;
    for (unsigned seed = 0; seed < 4; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random(seed * 8 + GetParam());
        const RigOptions options = on_disk(cramped_options(random, GetParam()), 60 * 4096, seed);
        std::vector<Tokens> texts;
        Rig first(options);
        ASSERT_NO_FATAL_FAILURE(run_random_schedule(first, random, coverage, texts));
        Rig second(options);
        for (Rig* rig : {&second, &first, &second}) {
            ASSERT_NO_FATAL_FAILURE(run_random_schedule(*rig, random, coverage, texts));
        }
    }
    EXPECT_GT(coverage.reused, 500);
}

// Files go missing, are cut, garbled and swapped under requests that share, evict, draft and are preempted.
TEST_P(EachMix, RepliesKeepTheirBitsAndNoPageLeaksThroughDiskFaults) {
    int faults = 0;
    const auto damage = [&](std::mt19937& random) {
        std::error_code gone;  // the writer removes files too
        std::vector<fs::path> paths;
        for (const auto& entry : fs::directory_iterator(folder(), gone)) paths.push_back(entry);
        std::ranges::sort(paths);
        std::mt19937 own(random());
        for (const fs::path& path : paths) {
            const int fault = below(own, 24);
            if (fault == 0) fs::remove(path, gone);
            if (fault == 1) fs::resize_file(path, below(own, 900), gone);
            if (fault == 2) std::fstream(path).seekp(below(own, 900)).put('?');
            if (fault == 3) fs::rename(paths[below(own, paths.size())], path, gone);
            faults += fault < 4 ? 1 : 0;
        }
        if (below(own, 12) == 0) fs::remove_all(folder(), gone);
    };
    Coverage coverage;
    for (unsigned seed = 0; seed < 6; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random(seed * 16 + GetParam());
        RigOptions options = cramped_options(random, GetParam());
        options.capacity.output_rows += 2;
        options.mtp_blocks = seed % 3 == 2 ? 1 : 0;
        options.adjust = [&](EngineSetup& setup) {
            setup.disk = {folder(), 80 * 4096, {static_cast<uint8_t>(seed)}};
            if (seed % 3 == 1) setup.speculation = {Speculation::lookup, 3, false};
            if (seed % 3 == 2) setup.speculation = {Speculation::mtp, 3, false, {false}};
        };
        std::vector<Tokens> texts;
        for (int restart = 0; restart < 3; ++restart) {
            Rig rig(options);
            rig.disturb = damage;
            ASSERT_NO_FATAL_FAILURE(run_random_schedule(rig, random, coverage, texts));
        }
    }
    EXPECT_GT(faults, 20);
    EXPECT_GT(coverage.reused, 500);
    EXPECT_GT(coverage.preemptions, 0);
    EXPECT_GT(coverage.cancelled, 0);
}

TEST_P(EachMix, OnlyRequestsWithOneSaltShareInMemoryOnDiskOrInFlight) {
    const auto with = [](std::string salt) {
        return Request{.prompt = random_tokens(200, 1), .max_tokens = 1, .cache_salt = std::move(salt)};
    };
    {
        Rig rig(on_disk(roomy()));
        for (const char* salt : {"a", "b", "a"}) rig.engine.submit(with(salt));
        rig.drain();
        EXPECT_EQ(rig.executor.rows_run, 200 + 200 + 1);
        EXPECT_EQ(reused_by(rig, with("")), 0);
        EXPECT_EQ(reused_by(rig, with("b")), 199);
    }
    Rig restarted(on_disk(roomy()));
    EXPECT_EQ(reused_by(restarted, with("c")), 0);
    EXPECT_EQ(reused_by(restarted, with("a")), 199);
}

TEST(Cache, ADraftModelsPagesAreSaltedToo) {
    const Capacity capacity{.pages = {40}};
    FakeExecutor draft(capacity, 0, fake_vocabulary);
    Rig rig({.capacity = capacity, .adjust = [&](EngineSetup& setup) {
                 setup.speculation = {Speculation::draft_model, 2, false, {}, draft.runnable(1000)};
             }});
    const auto drafters_rows = [&](std::string salt) {
        draft.rows_run = 0;
        rig.complete({.prompt = random_tokens(200, 1), .max_tokens = 20, .cache_salt = std::move(salt)});
        return draft.rows_run;
    };
    EXPECT_GT(drafters_rows("a"), 200);
    EXPECT_GT(drafters_rows("b"), 200);
    EXPECT_LT(drafters_rows("a"), 50);
}

// The MTP head has yet to write a cancelled reply's last rows, so its page has gaps as well as an end.
TEST_P(EachMix, SavedPagesHoldNothingOfAnEarlierRequest) {
    RigOptions options = roomy();
    options.mtp_blocks = 1;
    const auto files_after = [&](unsigned earlier) {
        fs::remove_all(folder());
        options.adjust = [&](EngineSetup& setup) {
            setup.disk = {folder(), 1 << 30};
            setup.speculation = {Speculation::mtp, 0, false, {false}};
        };
        {
            Rig rig(options);
            rig.complete({.prompt = random_tokens(99, earlier), .max_tokens = 0, .use_cache = false});
            const RequestId id = rig.engine.submit({random_tokens(40, 1), 50, {.seed = 1}});
            for (int step = 0; step < 8; ++step) rig.step();
            rig.engine.cancel(id);
        }
        std::set<std::string> contents;
        for (const fs::path& file : files()) contents.insert(read_file(file));
        return contents;
    };
    const std::set<std::string> first = files_after(2);
    EXPECT_FALSE(first.empty());
    EXPECT_TRUE(first == files_after(3));
}

TEST(Cache, APageWithGapsIsWipedThoughThereIsNoDisk) {
    const auto page_after = [](unsigned earlier) {
        Rig rig({.capacity = {.pages = {8}}, .mtp_blocks = 1, .adjust = [](EngineSetup& setup) {
                     setup.speculation = {Speculation::mtp, 0, false, {false}};
                 }});
        rig.complete({.prompt = random_tokens(99, earlier), .max_tokens = 0, .use_cache = false});
        rig.complete({random_tokens(5, 1), 0});
        std::vector<std::byte> bytes(rig.executor.runnable(99).layout.bytes[PageKind::full]);
        rig.executor.read_page(PageKind::full, 0, page_positions, bytes);
        return bytes;
    };
    EXPECT_TRUE(page_after(2) == page_after(3));
}

TEST(Cache, AFolderThatCannotBeMadeIsAnError) {
    const TemporaryFolder temporary;
    const fs::path file = temporary.write("file", "");
    EXPECT_TRUE(fails_with([&] { const DiskCache disk({file / "pages", 1 << 20}, {}); },
                           {"cannot make the folder", (file / "pages").string()}));
}

}  // namespace
}  // namespace taruca::testing
