// kind: race
// A toll gate's timer changes the tariff once a second while every lane prices vehicles from it.
#include "rig.h"

static struct {
    int net_cents, gross_cents;
} tariff = {100, 120};

static void follow_traffic(struct lane *lane) {
    for (int tick = 1; live(); tick++) {
        pause_us(50000);
        if (tick % 20 == 0) {
            int net = 100 + 5 * (draw(lane) % 80);
            tariff.net_cents = net;           // BUG
            tariff.gross_cents = net * 6 / 5; // BUG
        }
    }
}

static void charge(struct lane *lane) {
    while (next_op(lane)) {
        int net = tariff.net_cents; // BUG
        process_blocks(lane, 10);
        expect(lane, tariff.gross_cents == net * 6 / 5); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(follow_traffic, charge);
    return rig_finish(0);
}
