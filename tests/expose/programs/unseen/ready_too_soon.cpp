// A result is announced as ready before its text is stored.
#include "shot.h"

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

struct Download {
    std::atomic<bool> ready{false};
    std::string body;
};

int main() {
    Download download;
    std::thread fetcher([&] {
        compute(100);
#ifdef FIXED
        download.body = "hello";
        download.ready = true;
#else
        download.ready = true; // BUG
        download.body = "hello";
#endif
    });
    do
        std::this_thread::sleep_for(std::chrono::milliseconds(3));
    while (!download.ready);
    bool is_whole = download.body == "hello";
    fetcher.join();
    return !is_whole;
}
