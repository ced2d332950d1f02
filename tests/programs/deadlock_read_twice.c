// kind: deadlock
// An access check holds the policy for reading and calls a helper that takes it for reading again. The lock prefers
// writers, so a reload that arrives in between stops both.
#include "rig.h"

static pthread_rwlock_t policy_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static uint32_t roles = 1;

static __attribute__((noinline)) bool has_role(uint32_t role) {
    pthread_rwlock_rdlock(&policy_lock); // BUG
    bool has = roles & role;
    pthread_rwlock_unlock(&policy_lock);
    return has;
}

static void authorise(struct lane *lane) {
    while (next_op(lane)) {
        pthread_rwlock_rdlock(&policy_lock); // BUG
        process_blocks(lane, 30);
        expect(lane, has_role(1));
        pthread_rwlock_unlock(&policy_lock);
        process_blocks(lane, 30);
    }
}

static void reload(struct lane *lane) {
    while (next_op(lane)) {
        pause_us(2000);
        if (warmed_up()) {
            pthread_rwlock_wrlock(&policy_lock); // BUG
            roles = draw(lane) | 1;
            pthread_rwlock_unlock(&policy_lock);
        }
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run_hanging(reload, authorise);
    return rig_finish(0);
}
