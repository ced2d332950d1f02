// A closed-loop client for a memcached on loopback: nine gets to a set. Prints the 99th percentile of latency in ns.
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"

enum { CONNECTIONS = 4, KEYS = 1000, MOST_SAMPLES = 1 << 24 };

static struct exchange {
    long sent_ns;
    size_t received;
    const char *ending;
    char reply[256];
} exchanges[CONNECTIONS];
static long latencies[MOST_SAMPLES];

static int dial(int port) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (fd < 0 || connect(fd, (struct sockaddr *)&server, sizeof server))
        err(1, "connecting to port %d", port);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

static void ask(int fd, struct exchange *exchange) {
    char request[160];
    int key = rand() % KEYS, set = rand() % 10 == 0;
    int size = set ? sprintf(request, "set key%d 0 0 100\r\n%0100d\r\n", key, key)
                   : sprintf(request, "get key%d\r\n", key);
    *exchange = (struct exchange){.ending = set ? "STORED\r\n" : "END\r\n", .sent_ns = now_ns()};
    if (write(fd, request, size) != size)
        err(1, "write");
}

// Reads what has come, and says whether the reply is whole.
static int answered(int fd, struct exchange *exchange) {
    ssize_t size = read(fd, exchange->reply + exchange->received, sizeof exchange->reply - 1 - exchange->received);
    if (size <= 0)
        errx(1, "the server hung up, or its reply is too long");
    exchange->received += size;
    return strstr(exchange->reply, exchange->ending) != NULL;
}

static int ascending(const void *left, const void *right) {
    long a = *(const long *)left, b = *(const long *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: memcached_client PORT SECONDS");
    struct pollfd sockets[CONNECTIONS];
    for (int i = 0; i < CONNECTIONS; i++)
        sockets[i] = (struct pollfd){.fd = dial(atoi(argv[1])), .events = POLLIN};
    for (int i = 0; i < CONNECTIONS; i++)
        ask(sockets[i].fd, &exchanges[i]);
    size_t samples = 0;
    long end = now_ns() + atof(argv[2]) * 1e9;
    while (samples == 0 || (now_ns() < end && samples < MOST_SAMPLES - CONNECTIONS)) {
        if (poll(sockets, CONNECTIONS, 5000) <= 0)
            errx(1, "the server did not answer within 5 s");
        for (int i = 0; i < CONNECTIONS; i++) {
            if (sockets[i].revents && answered(sockets[i].fd, &exchanges[i])) {
                latencies[samples++] = now_ns() - exchanges[i].sent_ns;
                ask(sockets[i].fd, &exchanges[i]);
            }
        }
    }
    qsort(latencies, samples, sizeof *latencies, ascending);
    printf("%ld\n", latencies[samples * 99 / 100]);
}
