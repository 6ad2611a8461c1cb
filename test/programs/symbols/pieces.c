// Functions in several pieces. Labels name the parts, so that no compiler decides on them.
#define WITH_START
#include "start.h"

void from_twin(void);

KEPT __attribute__((cold)) void complain(int code) {
    for (int i = 0; i < code; i++) sink += i;
}

// The compiler moves the complaint to check.cold. twin.c has a function of this name too.
static KEPT void check(int value) {
    int before = sink;
    if (value % 3 == 0) {
        complain(7);
        sink = before * 9;
    }
    sink -= before;
}

static KEPT void jumps_rest(void) __asm__("jumps.part.0");
static void jumps_rest(void) { sink *= 3; }
KEPT void jumps(int value) {
    if (value) jumps_rest();
}

static KEPT void calls_rest(void) __asm__("calls.part.0.isra.0");
static void calls_rest(void) { sink *= 5; }
KEPT int calls(int value) {
    if (value) calls_rest();
    return 1;
}

// All callers have inlined its start.
static KEPT void headless_rest(void) __asm__("headless.part.0");
static void headless_rest(void) { sink *= 7; }

KEPT void original(void) { sink ^= 1; }
void other_name(void) __attribute__((alias("original")));

int main(void) {
    for (int i = 0; i < 6; i++) {
        check(i);
        jumps(i);
        calls(i);
        other_name();
    }
    // As callers do that have inlined the start.
    jumps_rest();
    calls_rest();
    headless_rest();
    from_twin();
    return 0;
}
