#include "engine/service.h"

#include "engine/rig.h"
#include "os/thread_pool.h"
#include "support/latch.h"

namespace taruca::testing {
namespace {

using namespace std::chrono_literals;

// A client that waits for one reply.
struct Caller {
    Caller(Service& service, const Request& request, const std::function<void(const Update&)>& also = {})
        : id(service.submit(request, [this, also](const Update& update) {
              if (also) also(update);
              reply.add(update);
              if (update.outcome) ended.count_down();
          })) {}

    const Reply& wait() {
        ended.wait();
        return reply;
    }

    Reply reply;
    testing::Latch ended{1};
    RequestId id;
};

// Holds its request from the first token on, and says when that has come.
std::function<void(const Update&)> holding(Service& service, testing::Latch& started) {
    return [&service, &started](const Update& update) {
        if (!update.progress) return;
        service.hold(update.id, true);
        started.count_down();
    };
}

TEST(Service, ServesManyThreadsTheSameReplies) {
    ThreadPool pool(3);
    Rig rig(Capacity{.rows = 50, .output_rows = 5, .pages = {12, 12, 12}});
    rig.executor.pool = &pool;
    Engine engine({rig.executor.runnable(300)}, nullptr);
    Service service(engine);
    std::vector<std::jthread> clients;
    clients.reserve(8);
    for (unsigned seed = 0; seed < 8; ++seed) {
        clients.emplace_back([&, seed] {
            for (int turn = 0; turn < 10; ++turn) {
                const Request request{random_tokens(40 + 9 * turn, seed % 3), 30, {.seed = seed}};
                Caller caller(service, request);
                if (turn % 3 == 0) service.cancel(caller.id);
                Tokens expected = rig.expected(request).tokens;
                const Reply& reply = caller.wait();
                if (reply.outcome->finish == Finish::cancelled) expected.resize(reply.tokens.size());
                EXPECT_EQ(reply.tokens, expected);
                EXPECT_LE(service.statistics().running, 5);
            }
        });
    }
    clients.clear();
    EXPECT_TRUE(service.drain(1min));
    EXPECT_EQ(service.statistics().requests, 80);
    EXPECT_EQ(service.statistics().used_bytes, 0);
}

TEST(Service, AHeldRequestWaitsAndLetsOthersHaveItsPages) {
    Rig rig(Capacity{.pages = {4}});
    Service service(rig.engine);
    const Request slow{random_tokens(100, 1), 20};
    testing::Latch started(1);
    Caller held(service, slow, holding(service, started));
    started.wait();
    EXPECT_EQ(Caller(service, {random_tokens(100, 2), 20}).wait().tokens.size(), 20);
    EXPECT_EQ(service.statistics().reply_tokens, 21);
    service.hold(held.id, false);
    EXPECT_EQ(held.wait().tokens, rig.expected(slow).tokens);
    EXPECT_EQ(held.reply.outcome->preemptions, 1);
}

TEST(Service, RefusesRequestsWhenTooManyWaitOrItDrains) {
    Rig rig(Capacity{.output_rows = 2, .pages = {4}});
    testing::Latch running(1);
    testing::Latch proceed(1);
    rig.executor.tamper = [&](const Row& row, std::span<float>) {
        if (row.index != 11) return;
        running.count_down();
        proceed.wait();
    };
    Service service(rig.engine, {.max_waiting = 1});
    EXPECT_EQ(testing::error_kind_of([&] { Caller(service, {Tokens(500)}); }), ErrorKind::too_long);
    Caller first(service, {Tokens(10), 5});
    running.wait();
    Caller second(service, {{1}, 1});
    Caller third(service, {{1}, 1});
    EXPECT_EQ(testing::error_kind_of([&] { Caller(service, {{1}, 1}); }), ErrorKind::overloaded);
    EXPECT_EQ(service.statistics().waiting, 2);
    EXPECT_FALSE(service.drain(0ms));
    EXPECT_EQ(testing::error_kind_of([&] { Caller(service, {{1}, 1}); }), ErrorKind::unavailable);
    proceed.count_down();
    EXPECT_TRUE(service.drain(1min));
    EXPECT_EQ(third.reply.outcome->finish, Finish::max_tokens);
}

TEST(Service, EveryListenerHearsAnOutcome) {
    Rig rig(Capacity{.pages = {4}});
    std::optional<Service> service(std::in_place, rig.engine);
    Caller throwing(*service, {{1}}, [](const Update& update) {
        if (!update.outcome) fail("the socket is closed");
    });
    EXPECT_EQ(throwing.wait().outcome->finish, Finish::cancelled);
    testing::Latch started(1);
    Caller left(*service, {{1}}, holding(*service, started));
    started.wait();
    service.reset();
    EXPECT_EQ(left.reply.outcome->finish, Finish::cancelled);
}

}  // namespace
}  // namespace taruca::testing
