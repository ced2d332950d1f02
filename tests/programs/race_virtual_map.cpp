// kind: race
// A mail filter runs a chain of stages through virtual calls. One counts senders in a std::unordered_map, unlocked.
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "rig.h"

struct Mail {
    std::string domain;
    uint32_t digest;
};

struct Stage {
    virtual ~Stage() = default;
    virtual void inspect(Mail &mail) = 0;
    virtual long counted() const { return 0; }
};

struct Salt : Stage {
    void inspect(Mail &mail) override { mail.digest ^= std::hash<std::string>()(mail.domain); }
};

static std::string domain(unsigned number) { return "mx" + std::to_string(number % 24) + ".example"; }

struct Reputation : Stage {
    std::unordered_map<std::string, long> seen;

    Reputation() {
        for (unsigned number = 0; number < 24; number++)
            seen[domain(number)] = 0;
    }

    void inspect(Mail &mail) override {
        ++seen.at(mail.domain); // BUG
    }

    long counted() const override {
        long sum = 0;
        for (const auto &entry : seen)
            sum += entry.second;
        return sum;
    }
};

static std::vector<std::unique_ptr<Stage>> chain;

static void filter(lane *lane) {
    while (next_op(lane)) {
        Mail mail{domain(draw(lane)), process_blocks(lane, 10)};
        for (const auto &stage : chain)
            stage->inspect(mail);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    chain.push_back(std::make_unique<Salt>());
    chain.push_back(std::make_unique<Reputation>());
    rig_run(filter, filter);
    return rig_finish(rig_total.ops - chain.back()->counted());
}
