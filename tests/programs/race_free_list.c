// kind: race
// A synthesiser takes voices from an intrusive free list. A note that is cut short gives its voice back unlocked.
#include "rig.h"

enum { VOICES = 32 };

struct voice {
    struct voice *next;
    _Atomic int players;
};

static struct voice voices[VOICES], *idle;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

static void give_back(struct voice *voice) {
    voice->next = idle; // BUG
    idle = voice;       // BUG
}

// If the list has run dry, which only the race can cause, a voice is stolen.
static struct voice *take(struct lane *lane) {
    pthread_mutex_lock(&idle_lock);
    struct voice *voice = idle; // BUG
    if (voice)
        idle = voice->next; // BUG
    pthread_mutex_unlock(&idle_lock);
    expect(lane, voice != NULL);
    return voice ? voice : &voices[draw(lane) % VOICES];
}

static void play(struct lane *lane) {
    while (next_op(lane)) {
        struct voice *voice = take(lane);
        expect(lane, voice->players++ == 0);
        bool cut_short = process_blocks(lane, 15) % 16 == 0;
        voice->players--;
        if (cut_short) {
            give_back(voice);
            continue;
        }
        process_blocks(lane, 15);
        pthread_mutex_lock(&idle_lock);
        give_back(voice);
        pthread_mutex_unlock(&idle_lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < VOICES; i++)
        give_back(&voices[i]);
    rig_run(play, play);
    return rig_finish(0);
}
