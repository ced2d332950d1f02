// kind: race
// A league server ranks the groups at the bottom of a bracket with qsort. The comparator counts ties in a global.
#include "rig.h"

static long ties;
static _Thread_local long own_ties;
static _Atomic long true_ties;

static int by_points(const void *left, const void *right) {
    int difference = *(const int *)right - *(const int *)left;
    if (difference == 0) {
        ties++; // BUG
        own_ties++;
    }
    return difference;
}

static int winner(struct lane *lane, int rounds) {
    int points[24];
    for (int team = 0; team < 24; team++)
        points[team] = draw(lane) % 2000;
    if (rounds > 0) {
        int qualifier = winner(lane, rounds - 1);
        return qualifier > points[rounds % 24] ? qualifier : (int)(process_blocks(lane, 1) % 2000);
    }
    qsort(points, 24, sizeof *points, by_points);
    return points[0];
}

static void simulate(struct lane *lane) {
    while (next_op(lane))
        expect(lane, winner(lane, 40 + draw(lane) % 20) >= 0);
    true_ties += own_ties;
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(simulate, simulate);
    return rig_finish(true_ties - ties);
}
