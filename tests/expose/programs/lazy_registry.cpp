// A registry is made on first use, with no lock: two threads can each make one, and an entry is lost.
#include "shot.h"

#include <map>
#include <mutex>
#include <string>
#include <thread>

struct Registry {
    std::mutex mutex;
    std::map<std::string, int> ports;
};

static Registry *instance;

static APART Registry &registry() {
#ifdef FIXED
    static std::mutex making;
    std::lock_guard<std::mutex> guard(making);
#endif
    if (!instance) // BUG
        instance = new Registry;
    return *instance;
}

static void announce(const std::string &name, int port, int effort) {
    compute(effort);
    Registry &all = registry();
    std::lock_guard<std::mutex> guard(all.mutex);
    all.ports[name] = port;
}

int main() {
    std::thread web(announce, "web", 80, 50), mail(announce, "mail", 25, 2500);
    web.join();
    mail.join();
    return registry().ports.size() != 2;
}
