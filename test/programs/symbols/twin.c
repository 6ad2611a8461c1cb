// A second static function called check, with cold code of its own.
#include "start.h"

__attribute__((cold)) void complain(int code);

static KEPT void check(int value) {
    int before = sink;
    if (value == 1) {
        complain(20);
        sink = before * 11;
    }
    sink += before;
}

void from_twin(void) {
    check(0);
    check(1);
    sink++;
}
