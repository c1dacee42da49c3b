/* Puts a loopback server a given round trip away, without privileges and at little cost. Linux only.
 *
 *   ./relay LISTEN_PORT SERVER_PORT ROUND_TRIP_MICROSECONDS
 *
 * Prints a line once it listens, and ends when its standard input does.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

constexpr int MAX_FILES = 8192;
constexpr int CHUNK = 65536;

typedef struct Chunk {
    struct Chunk *next;
    int64_t due;
    int to, size; /* a size of 0 is the end of the connection */
    char bytes[];
} Chunk;

static struct pollfd watched[MAX_FILES]; /* indexed by descriptor */
static int peer[MAX_FILES], files;
static Chunk *first, **last = &first; /* every chunk waits equally long, so one queue is in order */

static int64_t now_ns() {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1'000'000'000LL + t.tv_nsec;
}

[[noreturn]] static void die(const char *why) { fprintf(stderr, "relay: %s\n", why); exit(1); }

static struct sockaddr_in loopback(const char *port) {
    return (struct sockaddr_in){AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void watch(int fd, int other) {
    if (fd < 0 || fd >= MAX_FILES) die("too many connections");
    while (files <= fd) watched[files++].fd = -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watched[fd] = (struct pollfd){fd, POLLIN, 0}, peer[fd] = other;
}

static void receive(int fd, int64_t delay) {
    static char bytes[CHUNK];
    ssize_t size = recv(fd, bytes, CHUNK, 0);
    if (size <= 0) size = 0, watched[fd].fd = watched[peer[fd]].fd = -1;
    Chunk *chunk = malloc(sizeof *chunk + size);
    *chunk = (Chunk){nullptr, now_ns() + delay, peer[fd], size};
    memcpy(chunk->bytes, bytes, size);
    *last = chunk, last = &chunk->next;
}

static void deliver_first() {
    Chunk *chunk = first;
    if (chunk->size) send(chunk->to, chunk->bytes, chunk->size, MSG_NOSIGNAL);
    else close(chunk->to), close(peer[chunk->to]);
    if (!(first = chunk->next)) last = &first;
    free(chunk);
}

int main(int argc, char **argv) {
    if (argc != 4) die("usage: relay LISTEN_PORT SERVER_PORT ROUND_TRIP_MICROSECONDS");
    struct sockaddr_in here = loopback(argv[1]), server = loopback(argv[2]);
    int64_t delay = atol(argv[3]) * 1000 / 2;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&here, sizeof here) || listen(listener, MAX_FILES)) die("cannot listen");
    prctl(PR_SET_TIMERSLACK, 1); /* by default each wait may last 50 microseconds more */
    watch(STDIN_FILENO, -1), watch(listener, -1);
    puts("listening"), fflush(stdout);

    while (!watched[STDIN_FILENO].revents) {
        int64_t now = now_ns();
        while (first && first->due <= now) deliver_first();
        int64_t wait = first ? first->due - now : 1'000'000'000;
        if (ppoll(watched, files, &(struct timespec){wait / 1'000'000'000, wait % 1'000'000'000}, nullptr) <= 0) continue;
        for (int fd = listener + 1; fd < files; fd++)
            if (watched[fd].fd >= 0 && watched[fd].revents) receive(fd, delay);
        if (watched[listener].revents) {
            int client = accept(listener, nullptr, nullptr), upstream = socket(AF_INET, SOCK_STREAM, 0);
            if (connect(upstream, (struct sockaddr *)&server, sizeof server)) die("cannot connect");
            watch(client, upstream), watch(upstream, client);
        }
    }
}
